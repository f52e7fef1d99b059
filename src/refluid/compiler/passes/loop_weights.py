"""Prepares once the weights that a loop multiplies by at every step."""

from refluid.compiler.graph import Graph, Node, Value, make_node, walk
from refluid.compiler.passes.packing import PACKERS

_STEP_PRODUCTS = ("fc", "gru_unit")


def share_loop_weights(graph: Graph) -> None:
    """Pack each ahead of its loop. In training, its gradient is then a single product."""
    if sum(node.type == "run_tape" for node in graph.walk()) > 1:
        return  # The steps that a weight collects belong to one backward pass.
    packers = {packer for slots in PACKERS.values() for packer in slots.values()}
    packed = {node.output for node in graph.walk() if node.type in packers}
    for region in graph.regions():
        region[:] = [each for node in region for each in (*_packings(node, packed), node)]


def _packings(loop: Node, packed: set[Value]) -> list[Node]:
    if not (loop.body and loop.body.repeats) or loop.updates:
        return []
    changing = {carry.inside for carry in loop.carries}
    changing.update(value for node in walk(loop.body.nodes) for value in node.results())
    packings: dict[tuple[Value, str], Node] = {}
    for node in loop.body.nodes:
        for slot, packer in PACKERS[node.type].items() if node.type in _STEP_PRODUCTS else ():
            index = node.op.input_index(slot)
            weight = node.inputs[index]
            if weight not in changing and weight not in packed:
                packing = make_node(packer, [weight], [weight.again()], node.source)
                node.inputs[index] = packings.setdefault((weight, packer), packing).output
    return list(packings.values())
