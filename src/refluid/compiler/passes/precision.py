"""Multiplies in bfloat16 where the program allows it."""

import math

import torch

from refluid.backends.cpu import bfloat16
from refluid.compiler.autodiff.tape import taped_values
from refluid.compiler.graph import Graph, Node, Value
from refluid.compiler.passes.dead_code import remove_dead_code
from refluid.compiler.pattern import Op, PatternPass
from refluid.core.interpreter import bind
from refluid.ir import VarType
from refluid.ops.math.bfloat16 import allows_bfloat16, bfloat16_fc, require_bfloat16
from refluid.ops.vision.bfloat16 import bfloat16_conv2d
from refluid.ops.vision.conv_chain import Activation, ConvLayer
from refluid.ops.vision.epilogue import IDENTITY

_lowering = PatternPass("use_bfloat16")


def use_bfloat16(graph: Graph) -> None:
    """It follows the fusions, whose nodes have the matmul or the convolution as their source."""
    if _is_asked(graph):
        _lowering(graph)
        _pass_images_rounded(graph)


def check_bfloat16(graph: Graph, device: torch.device) -> None:
    if _is_asked(graph):
        require_bfloat16(device)


def _is_asked(graph: Graph) -> bool:
    return any(allows_bfloat16(node.source) for node in graph.walk())


def _may_round(node: Node) -> bool:
    return allows_bfloat16(node.source) and node.output.spec.dtype is VarType.FP32


@_lowering.rewrites(Op("fc"))
def _fc(root: Node) -> Value | None:
    return bind(bfloat16_fc, *root.inputs, **root.attrs) if _may_round(root) else None


def _gains(node: Node, weight: Value) -> bool:
    """Filters that read few channels, such as depthwise ones, are no faster in bfloat16."""
    return _may_round(node) and weight.spec.shape[1] >= 16


@_lowering.rewrites(Op("conv_chain", layers=lambda layers: len(layers) == 1))
def _frozen_convolution(root: Node) -> Value | None:
    (layer,), (weight,), (bias,) = root.attrs["layers"], root["Filter"], root["Bias"]
    if not _gains(root, weight):
        return None
    if bfloat16.is_native():
        return root.replace(layers=(layer._replace(may_round=True),))
    if any(root["Slopes"]):
        return None
    attrs = {name: root.attrs[name] for name in ("data_format", "residual_last")}
    return bind(bfloat16_conv2d, *root.inputs[:3], weight, bias, layer=layer, **attrs)


@_lowering.rewrites(Op("fused_conv2d"))
def _convolution(root: Node) -> Value | None:
    if not _gains(root, root["Filter"]):
        return None
    attrs = dict(root.attrs)
    layout, epilogue = attrs.pop("data_format"), attrs.pop("epilogue")
    if epilogue.cap != math.inf:
        attrs["activation"] = Activation("relu6", (("threshold", epilogue.cap),))
    elif epilogue.negative_slope == 0:
        attrs["activation"] = Activation("relu")
    elif epilogue != IDENTITY:
        attrs["activation"] = Activation("leaky_relu", (("alpha", epilogue.negative_slope),))
    return bind(bfloat16_conv2d, *root.inputs, layer=ConvLayer(**attrs), data_format=layout)


def _pass_images_rounded(graph: Graph) -> None:
    """An image that only such convolutions read, and that has no gradient, stays in bfloat16."""
    remove_dead_code(graph)
    nodes = [node for node in graph.walk() if node.op is bfloat16_conv2d]
    uses, taped = graph.use_counts(), taped_values(graph)
    uses.subtract(value for node in nodes for value in filter(None, node.inputs[:3]))
    for node in nodes:
        if not uses[node.output] and node.output not in taped:
            node.attrs["gives_bits"] = True
            node.output.spec = node.output.spec.with_dtype(VarType.INT16)
