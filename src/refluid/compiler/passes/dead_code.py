"""Drops what nothing needs."""

from refluid.compiler.graph import Carry, Graph, Node, Value, values_in
from refluid.core.primitive import Tag
from refluid.ops.autodiff.tape import backward


def remove_dead_code(graph: Graph) -> None:
    """Keep what leads to a fetch, a persistable variable or a side effect.

    A backward operator keeps only the gradients that are used.
    """
    writer: dict[Value, Node | Carry] = {}
    owner: dict[Node | Carry, Node] = {}
    source_of: dict[Value, Value] = {}
    for node in graph.walk():
        writer.update(dict.fromkeys(values_in(node.outputs), node))
        for carry in node.carries:
            writer[carry.inside] = writer[carry.result] = carry
        if node.body:
            owner.update(dict.fromkeys([*node.body.nodes, *node.carries], node))
        if node.op is backward:
            source_of.update(zip(node.outputs[0], node["Sources"]))

    live: set[Value | Node | Carry] = set()
    pending: list[Value | Node | Carry | None] = [*graph.results()]
    pending += (node for node in graph.walk() if Tag.EFFECT in node.op.tags or node.updates)
    while pending:
        item = pending.pop()
        if item is None or item in live:
            continue
        live.add(item)
        if isinstance(item, Value):
            pending += (writer.get(item), source_of.get(item))
        elif isinstance(item, Carry):
            pending += (owner[item], item.initial, item.final)
        else:
            needed = [item["Targets"], item["Seeds"]] if item.op is backward else item.inputs
            pending += (owner.get(item), *values_in(needed))

    for region in graph.regions():
        region[:] = [node for node in region if node in live]
        for node in region:
            if node.body:
                node.body.carries = [carry for carry in node.carries if carry in live]
            if node.op is backward:
                node.outputs[0] = [grad for grad in node.outputs[0] if grad in live]
                node["Sources"] = [source_of[grad] for grad in node.outputs[0]]
    graph.state = {name: value for name, value in graph.state.items() if value in live}
    graph.unset &= live
