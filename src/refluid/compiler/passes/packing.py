"""Lays out weights for the product kernel, once and not on every run."""

from functools import partial

from refluid.compiler.graph import Graph, Node, Value, make_node, mapped

# For each operator: the inputs that hold weights, and the operator that packs each.
PACKERS: dict[str, dict[str, str]] = {
    "fc": {"W": "pack_weight"},
    "fused_conv2d": {"Filter": "pack_filter"},
    "gru_layer": {"Weight": "pack_gru_weight", "InputWeight": "pack_weight"},
    "gru_unit": {"Weight": "pack_gru_unit_weight"},
    "lstm_layer": {"Weight": "pack_weight", "InputWeight": "pack_weight"},
    "sequence_conv_max": {"Filter": "pack_weight"},
}


def pack_weights(graph: Graph) -> None:
    """Pack the weights that the plan only reads. `hoist_constants` then keeps the results."""
    constant = graph.constant_state()
    constant.update(node.output for node in graph.walk() if node.type == "fold_into_filter")
    packings: dict[tuple[Value, str], Node] = {}

    def packed(reader: Node, packer: str, weight: Value) -> Value:
        if weight not in constant:
            return weight
        packing = make_node(packer, [weight], [weight.again()], reader.source)
        return packings.setdefault((weight, packer), packing).output

    for node in graph.walk():
        for slot, packer in PACKERS.get(node.type, {}).items():
            index = node.op.input_index(slot)
            node.inputs[index] = mapped(node.inputs[index], partial(packed, node, packer))
    after: dict[Value, list[Node]] = {}
    for (weight, _), packing in packings.items():
        after.setdefault(weight, []).append(packing)
    graph.insert_after(after)
