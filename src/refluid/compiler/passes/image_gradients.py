"""Takes the training of image operators off the tape, where a CPU has commands for them."""

from collections.abc import Iterator

from refluid.compiler.autodiff.tape import taped_values
from refluid.compiler.graph import Argument, Graph, Node, Value
from refluid.compiler.pattern import Match, Matcher, Op, Pattern, PatternPass
from refluid.core.interpreter import bind
from refluid.ir import VarSpec, VarType
from refluid.ops.math.basic import sum_
from refluid.ops.vision.conv_chain import ConvLayer
from refluid.ops.vision.trained import (
    BatchNormLayer,
    PoolLayer,
    trained_batch_norm,
    trained_conv2d,
    trained_pool2d,
)


def use_image_vjps(graph: Graph) -> None:
    """Give convolutions, batch norms and poolings their forms that have `vjp` rules."""
    nodes = [node for node in graph.nodes if node.type in _CONVERTERS]
    taped = taped_values(graph) if nodes else set()
    for node in nodes:
        spec = node.output.spec if node.output in taped else None
        if spec and spec.rank == 4 and spec.dtype is VarType.FP32:
            _CONVERTERS[node.type](node)


def _broadcasts(spec: VarSpec, residual: Value | None) -> bool:
    """Whether the sum of the two is known to."""
    pairs = zip(spec.shape, residual.spec.shape) if residual else ()
    return any(first != second and 1 in (first, second) for first, second in pairs)


def _convolution(node: Node) -> None:
    attrs = dict(node.attrs)
    others = {name: attrs.pop(name) for name in ("data_format", "epilogue")}
    layer, (outputs, inputs, *_) = ConvLayer(**attrs), node["Filter"].spec.shape
    dense_or_depthwise = layer.groups == 1 or (outputs, inputs) == (layer.groups, 1)
    strided_and_dilated = max(layer.strides) > 1 and max(layer.dilations) > 1
    conv2d, attrs = layer.unfused(others["data_format"])
    (spec,) = conv2d.output_specs([node["Input"].spec, node["Filter"].spec], attrs)
    if dense_or_depthwise and not (strided_and_dilated or _broadcasts(spec, node["Residual"])):
        node.op, node.attrs = trained_conv2d, others | {"layer": layer}


def _batch_norm(node: Node) -> None:
    if _broadcasts(node["X"].spec, node["Residual"]):
        return
    if node.type == "fused_batch_norm":
        node.inputs[-2:] = *([each] for each in node.inputs[-2:]), None
        node.outputs[1:] = ([each] for each in node.outputs[1:])
    scale = node.inputs[3].spec
    saved = scale.with_shape(len(node.inputs[5]), 2, *scale.shape)
    node.outputs.append(Value(node.output.name, saved))
    node.op, node.attrs = trained_batch_norm, {"layer": BatchNormLayer(**node.attrs)}


def _pooling(node: Node) -> None:
    node.op, node.attrs = trained_pool2d, {"layer": PoolLayer(**node.attrs)}


_CONVERTERS = {
    "fused_conv2d": _convolution,
    "fused_batch_norm": _batch_norm,
    "batch_norm_by_place": _batch_norm,
    "pool2d": _pooling,
}

# The gradient of a convolution's input is added to the other terms as it is written.
fuse_gradient_sums = PatternPass("fuse_gradient_sums")


class _EndsWith(Pattern):
    """A slot of several values, the last of which fits."""

    def __init__(self, last: Pattern) -> None:
        self._last = last

    def matches(self, argument: Argument, matcher: Matcher, found: Match) -> Iterator[Match]:
        return self._last.matches(argument[-1], matcher, found) if argument[1:] else iter(())


@fuse_gradient_sums.rewrites(
    Op("sum", X=_EndsWith(Op("conv2d_input_grad", Addend=None).named("conv"))), source="conv"
)
def _add_while_writing(root: Node, conv: Node) -> Value | None:
    others = root["X"][:-1]
    if any(each.spec.kind is not VarType.LOD_TENSOR for each in others):
        return None
    return conv.replace(Addend=bind(sum_, others) if others[1:] else others[0])
