"""Keeps a learning rate's schedule from standing between a step's commands."""

from refluid.compiler.graph import Graph, Node, Value, walk
from refluid.core.primitive import Tag


def hoist_schedules(graph: Graph) -> None:
    """Run early what makes single numbers from the state alone. It passes no effect or update."""
    known: set[Value] = {*graph.state.values(), *graph.unset}
    ordered: list[Node] = []
    waiting: list[Node] = []
    for node in graph.nodes:
        inner = list(walk([node]))
        if any(each.updates or Tag.EFFECT in each.op.tags for each in inner):
            ordered += *waiting, node
            waiting.clear()
        elif _makes_numbers(node, inner, known):
            ordered.append(node)
            known.update(node.results())
        else:
            waiting.append(node)
    graph.nodes[:] = ordered + waiting


def _makes_numbers(node: Node, inner: list[Node], known: set[Value]) -> bool:
    if not all(value.spec.shape == (1,) for value in node.results()):
        return False
    made = {value for each in inner for value in each.results()}
    made.update(carry.inside for each in inner for carry in each.carries)
    reads = {value for each in inner for value in each.reads()} - made
    is_small = all(value.spec.shape == (1,) for value in reads)
    return is_small and reads <= known and all(each.op.pure or each.body for each in inner)
