"""Prepares once the weights that a loop multiplies by at every iteration."""

from itertools import chain

from refluid.compiler.graph import Graph, Node, Value, walk
from refluid.compiler.passes.packing import prepack_weights
from refluid.ops.autodiff.tape import run_tape
from refluid.ops.state.storage import prepack


def share_loop_weights(graph: Graph) -> None:
    """Pack each ahead of its loop. In training, its gradient is then a single matmul."""
    if sum(node.op is run_tape for node in graph.walk()) > 1:
        return  # The iterations that a weight collects belong to one backward pass.
    packed = {node.output for node in graph.walk() if node.op is prepack}
    for region in graph.regions():
        region[:] = [each for node in region for each in (*_packings(node, packed), node)]


def _packings(loop: Node, packed: set[Value]) -> list[Node]:
    if not (loop.body and loop.body.repeats) or loop.updates:
        return []
    changing = {carry.inside for carry in loop.carries}
    changing.update(value for node in walk(loop.body.nodes) for value in node.results())
    packings = prepack_weights(loop.body.nodes, lambda w: w not in changing and w not in packed)
    return list(chain(*packings.values()))
