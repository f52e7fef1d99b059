"""Folds a fixed scale and shift of each channel into the convolution before it."""

from refluid.compiler.fusions.epilogues import CONV2D, adds_bias, channel_axis
from refluid.compiler.graph import Graph, Node, Value, make_node
from refluid.compiler.pattern import Producers, rewrite
from refluid.ops.vision.normalization import uses_running_statistics


def fold_batch_norms(graph: Graph) -> None:
    """A frozen batch_norm or an affine_channel becomes new filters and a bias, made once."""
    _leave_statistics_alone(graph)
    rewrite(graph, _fold)


def is_frozen(node: Node) -> bool:
    flags = "is_test", "use_global_stats", "trainable_statistics"
    return node.type == "batch_norm" and uses_running_statistics(*(node.attrs[f] for f in flags))


def _leave_statistics_alone(graph: Graph) -> None:
    """A frozen batch norm writes back what it read, which would hide that this is constant."""
    unchanged: dict[Value, Value] = {}
    for node in filter(is_frozen, graph.walk()):
        for read, written in zip(node.inputs[3:5], node.outputs[1:]):
            unchanged[written] = unchanged.get(read, read)
        node.outputs[1:] = None, None
    if unchanged:
        graph.substitute(unchanged)
        graph.writes = {n: v for n, v in graph.writes.items() if v is not graph.state.get(n)}


def _fold(node: Node, producers: Producers) -> list[Node] | None:
    if not (is_frozen(node) or node.type == "affine_channel"):
        return None
    add = producers.only_for(node.inputs[0], "elementwise_add")
    if not (conv := producers.only_for((add or node).inputs[0], *CONV2D, "conv3d")):
        return None
    x, weight = conv.inputs
    axis = channel_axis(conv.attrs["data_format"], weight.spec.rank)
    if axis != _normalised_axis(node, weight.spec.rank) or (
        add and not adds_bias(add, conv, weight)
    ):
        return None
    given = [weight, add and add.inputs[1], *node.inputs[1:5]]
    for value in filter(None, given):
        if value not in producers.constant_state or value.spec.dtype != weight.spec.dtype:
            return None
    new_weight, new_bias, convolved = weight.again(), node.inputs[2].again(), conv.output.again()
    epsilon = node.attrs.get("epsilon", 0.0)
    return [
        make_node("fold_into_filter", given, [new_weight, new_bias], node.source, epsilon=epsilon),
        make_node(conv.type, [x, new_weight], [convolved], conv.source, **conv.attrs),
        make_node("elementwise_add", [convolved, new_bias], [node.output], node.source, axis=axis),
    ]


def _normalised_axis(node: Node, rank: int) -> int:
    layout = node.attrs["data_layout"]
    is_last = node.type == "affine_channel" and layout != "NCHW"
    return rank - 1 if is_last else channel_axis(layout, rank)
