"""Lets kernels lay out a weight once, and not on every run."""

from collections.abc import Callable, Iterable

from refluid.compiler.builder import building
from refluid.compiler.graph import Graph, Node, Value, mapped
from refluid.core.interpreter import bind
from refluid.ops.state.storage import prepack
from refluid.ops.vision.fused import fold_into_filter


def pack_weights(graph: Graph) -> None:
    """Pack the weights that the plan only reads. `hoist_constants` then keeps the results."""
    constant = graph.constant_state()
    constant.update(node.output for node in graph.walk() if node.op is fold_into_filter)
    graph.insert_after(prepack_weights(graph.walk(), constant.__contains__))


def prepack_weights(
    readers: Iterable[Node], is_fixed: Callable[[Value], bool]
) -> dict[Value, list[Node]]:
    """Have the nodes read their fixed weights packed. It gives the nodes that pack each."""
    packings: dict[Value, list[Node]] = {}

    def packed(weight: Value) -> Value:
        if not is_fixed(weight):
            return weight
        if weight not in packings:
            with building([], reader.source) as packings[weight]:
                bind(prepack, weight)
        return packings[weight][-1].output

    for reader in readers:
        for slot in reader.op.weights:
            reader[slot] = mapped(reader[slot], packed)
    return packings
