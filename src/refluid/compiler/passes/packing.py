"""Lays out weights for the product kernel, once and not on every run."""

from refluid.compiler.graph import Graph, Node, Value, make_node

# For each operator: the inputs that hold weights, and the operator that packs each.
PACKERS: dict[str, dict[str, str]] = {
    "fc": {"W": "pack_weight"},
}


def pack_weights(graph: Graph) -> None:
    """Pack the weights that the plan only reads. `hoist_constants` then keeps the results."""
    constant = graph.constant_state()
    packers: dict[tuple[Value, str], Node] = {}
    for node in graph.walk():
        for slot, packer in PACKERS.get(node.type, {}).items():
            index = node.op.input_index(slot)
            weight = node.inputs[index]
            if weight in constant:
                if (weight, packer) not in packers:
                    packing = make_node(packer, [weight], [weight.again()], node.source)
                    packers[weight, packer] = packing
                node.inputs[index] = packers[weight, packer].output
    graph.nodes[:0] = packers.values()
