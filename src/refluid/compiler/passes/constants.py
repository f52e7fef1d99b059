"""Does once what would come out the same on every run."""

from refluid.compiler.graph import Graph, Node, Value
from refluid.ir import VarType


def hoist_constants(graph: Graph) -> None:
    """Move to the prelude each node that depends only on state that the plan does not change."""
    constant = graph.constant_state()
    # A startup program's results are large and wanted once, so they are not kept.
    results, outermost = set(graph.results()), set(graph.nodes)
    for node in graph.walk():
        if _can_move(node, constant, node in outermost) and results.isdisjoint(node.results()):
            graph.prelude.append(node)
            constant.update(node.results())
    moved = set(graph.prelude)
    for region in graph.regions():
        region[:] = [node for node in region if node not in moved]


def _can_move(node: Node, constant: set[Value], outermost: bool) -> bool:
    if node.body or not constant.issuperset(reads := node.reads()) or not node.op.pure:
        return False
    # An array shares storage with those made from it, and would keep a run's tensors alive.
    if any(value.spec.kind is VarType.LOD_TENSOR_ARRAY for value in node.results()):
        return False
    # A branch may be what keeps an operator from failing on the state that it reads.
    return outermost or node.op.internal or not reads
