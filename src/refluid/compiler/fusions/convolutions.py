"""Fuses a convolution with its bias, a residual and an activation."""

from functools import partial

from refluid.compiler.fusions.epilogues import CONV2D, adds_bias, fuse_epilogue
from refluid.compiler.graph import Graph, Node, make_node
from refluid.compiler.pattern import Producers, rewrite


def fuse_convolutions(graph: Graph) -> None:
    """conv2d, elementwise_add and relu, relu6 or leaky_relu become one fused_conv2d."""
    if any(node.type in CONV2D for node in graph.walk()):
        rewrite(graph, _convolution)
        rewrite(graph, _bias)
        rewrite(graph, partial(fuse_epilogue, "fused_conv2d"))


def _convolution(node: Node, producers: Producers) -> list[Node] | None:
    if node.type not in CONV2D or node.inputs[1].spec.rank != 4:
        return None
    x, weight = node.inputs
    return [
        make_node("fused_conv2d", [x, None, x, weight], node.outputs, node.source, **node.attrs)
    ]


def _bias(node: Node, producers: Producers) -> list[Node] | None:
    if node.type != "elementwise_add":
        return None
    conv = producers.only_for(node.inputs[0], "fused_conv2d")
    if not conv or conv.inputs[4] or not adds_bias(node, conv, conv.inputs[3]):
        return None
    inputs = [*conv.inputs[:4], node.inputs[1]]
    return [make_node("fused_conv2d", inputs, node.outputs, conv.source, **conv.attrs)]
