"""Makes a recurrent layer one kernel call."""

from refluid.compiler.graph import Graph, Node, make_node
from refluid.compiler.pattern import Producers, rewrite

# The attributes of each recurrence, in the order that the kernels take them.
_SETTINGS = {
    "gru": ("is_reverse", "gate_activation", "activation", "origin_mode"),
    "lstm": (
        "is_reverse",
        "use_peepholes",
        "gate_activation",
        "cell_activation",
        "candidate_activation",
    ),
}


def fuse_recurrences(graph: Graph) -> None:
    """A recurrence absorbs the fc before it, and concatenated ones over one input run at once."""
    rewrite(graph, _with_projection)
    rewrite(graph, _side_by_side)


def _with_projection(node: Node, producers: Producers) -> list[Node] | None:
    if node.type not in _SETTINGS:
        return None
    x, *initial_states, weight, bias = node.inputs
    projection = [None, None]
    fc = producers.only_for(x, "fc")
    if fc and fc.attrs["in_num_col_dims"] == 1 and not fc.attrs["activation_type"]:
        x, *projection = fc.inputs
    inputs = [x, *([each] for each in (weight, bias, *initial_states, *projection))]
    settings = [tuple(node.attrs[name] for name in _SETTINGS[node.type])]
    return [make_node(f"{node.type}_layer", inputs, node.outputs, node.source, settings=settings)]


def _side_by_side(node: Node, producers: Producers) -> list[Node] | None:
    if node.type != "concat" or node.inputs[1] or node.attrs["axis"] not in (1, -1):
        return None
    found = [producers.only_for(value, "gru_layer", "lstm_layer") for value in node.inputs[0]]
    layers = [
        layer for layer, value in zip(found, node.inputs[0]) if layer and layer.output is value
    ]
    if len(layers) < len(found) or len({(layer.type, layer.inputs[0]) for layer in layers}) > 1:
        return None
    first = layers[0]
    slots = list(zip(*(layer.inputs[1:] for layer in layers)))
    inputs = [first.inputs[0], *([value for part in slot for value in part] for slot in slots)]
    settings = [each for layer in layers for each in layer.attrs["settings"]]
    outputs = [node.output, *[None] * (len(first.outputs) - 1)]
    return [make_node(first.type, inputs, outputs, first.source, settings=settings)]
