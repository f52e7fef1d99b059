"""Runs chains of convolutions with the channels last in memory, whatever the shapes say."""

from refluid.compiler.fusions.epilogues import CONV2D
from refluid.compiler.graph import Graph, Node, make_node
from refluid.compiler.pattern import Producers, rewrite
from refluid.ops.vision.layouts import CHANNELS_LAST

_CONVOLUTIONS = {"fused_conv2d", *CONV2D, *(f"{name}_transpose" for name in CONV2D)}


def put_channels_last(graph: Graph) -> None:
    """Convert each convolution's input. Operators keep the layout, so few conversions copy."""
    if any(node.type in _CONVOLUTIONS for node in graph.walk()):
        rewrite(graph, _convert_input)


def _convert_input(node: Node, producers: Producers) -> list[Node] | None:
    if node.type not in _CONVOLUTIONS or node.attrs["data_format"] in CHANNELS_LAST:
        return None
    x = node.inputs[0]
    node.inputs = [x.again(), *node.inputs[1:]]
    return [make_node("to_channels_last", [x], node.inputs[:1], node.source), node]
