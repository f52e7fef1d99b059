"""Does once what would come out the same on every run."""

from refluid.compiler.graph import Graph, Node
from refluid.ir import VarType


def hoist_constants(graph: Graph) -> None:
    """Move to the prelude each node that depends only on state that the plan does not change."""
    constant = graph.constant_state()
    # A startup program's results are large and wanted once, so they are not kept.
    results = set(graph.results())

    def can_move(node: Node, outermost: bool) -> bool:
        if node.body or not node.op.pure:
            return False
        # An array shares storage with those made from it, and would keep a run's tensors alive.
        if any(value.spec.kind is VarType.LOD_TENSOR_ARRAY for value in node.results()):
            return False
        reads = list(node.reads())
        # A branch may be what keeps an operator from failing on the state that it reads.
        safe = outermost or node.op.internal or not reads
        return safe and constant.issuperset(reads) and results.isdisjoint(node.results())

    def hoist(nodes: list[Node]) -> None:
        kept = []
        for node in nodes:
            if can_move(node, outermost=nodes is graph.nodes):
                graph.prelude.append(node)
                constant.update(node.results())
            else:
                kept.append(node)
            if node.body:
                hoist(node.body.nodes)
        nodes[:] = kept

    hoist(graph.nodes)
