"""Joins convolutions whose filters never change to what follows them, and to each other."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from refluid.compiler.autodiff.tape import taped_values
from refluid.compiler.fusions.images import channel_axis, is_frozen
from refluid.compiler.graph import Argument, Graph, Node, Value
from refluid.compiler.passes.dead_code import remove_dead_code
from refluid.compiler.pattern import Match, Matcher, Op, Pattern, PatternPass, Var
from refluid.core.interpreter import bind
from refluid.core.primitive import REGISTRY
from refluid.ir import VarType
from refluid.ops.math.activations import hard_swish, swish
from refluid.ops.math.elementwise import elementwise_add
from refluid.ops.vision.conv_chain import Activation, ConvLayer, conv_chain
from refluid.ops.vision.fused import fold_into_filter

_CONVOLUTIONS = "conv2d", "depthwise_conv2d", "conv2d_transpose", "depthwise_conv2d_transpose"
_respelling, _normalizing, _chaining = map(PatternPass, ("respelling", "normalizing", "chaining"))


def chain_convolutions(graph: Graph) -> None:
    """Each gets its bias, residual and activation. A depthwise one joins pointwise ones."""
    if any(node.type in _CONVOLUTIONS for node in graph.walk()):
        _respelling(graph)
        if not taped_values(graph):
            _normalizing(graph)
        remove_dead_code(graph)
        _chaining(graph)


@dataclass
class _Frozen(Pattern):
    """Filters of float32 that are the same on every run."""

    def matches(self, argument: Argument, matcher: Matcher, found: Match) -> Iterator[Match]:
        writer = matcher.writers.get(argument)
        fixed = writer.op is fold_into_filter if writer else argument in matcher.constant_state
        if fixed and argument.spec.rank == 4 and argument.spec.dtype is VarType.FP32:
            yield found | {"weight": argument}


class _Convolved(Pattern):
    """`x`, the result of a frozen convolution with or without a bias, however many read it."""

    def matches(self, argument: Argument, matcher: Matcher, found: Match) -> Iterator[Match]:
        writer = matcher.writers.get(argument)
        if writer and writer.type == "elementwise_add":
            writer = matcher.writers.get(writer["X"])
        if writer and next(_FROZEN_CONV.matches_root(writer, matcher, {}), None):
            yield from _X.matches(argument, matcher, found)


def _scaled(x: Pattern, **attrs: Any) -> Op:
    return Op("scale", X=x, ScaleTensor=None, **attrs)


def _gated(gate: Pattern) -> Pattern:
    product = "elementwise_mul"
    return Op(product, X=_Convolved(), Y=gate) | Op(product, X=gate, Y=_Convolved())


_X, _FROZEN_CONV = Var("x"), Op(*_CONVOLUTIONS, Filter=_Frozen())
_RAMP = Op("relu6", X=_scaled(_X, scale=1, bias=3), threshold=6)
_SIXTH = {"scale": lambda factor: abs(6 * factor - 1) < 1e-7, "bias": 0}


@_respelling.rewrites(_gated(Op("sigmoid", X=_X)))
def _swish(x: Value) -> Value:
    return bind(swish, x)


@_respelling.rewrites(_scaled(_gated(_RAMP), **_SIXTH) | _gated(_scaled(_RAMP, **_SIXTH)))
def _hard_swish(x: Value) -> Value:
    return bind(hard_swish, x)


@_respelling.rewrites(_gated(Op("hard_sigmoid", X=_X, slope=lambda slope: slope > 0).named("gate")))
def _hard_swish_of_gate(x: Value, gate: Node) -> Value:
    width = 1 / gate.attrs["slope"]
    return bind(hard_swish, x, threshold=width, scale=width, offset=gate.attrs["offset"] * width)


_VECTORS = {slot: Var(constant=True) for slot in ("Scale", "Bias", "Mean", "Variance")}


@_normalizing.rewrites(Op("batch_norm", X=Var("x", rank=4), **_VECTORS))
def _batch_norm(root: Node, x: Value) -> Value | None:
    """One that follows no convolution, as in DenseNet, is a depthwise one of 1 by 1."""
    vectors, layout = [root[slot] for slot in _VECTORS], root.attrs["data_layout"]
    channels = x.spec.shape[channel_axis(layout, 4)]
    fits = all(each.spec.shape == (channels,) for each in vectors) and channels >= 8
    if not (fits and is_frozen(root) and not any(root.outputs[1:])):
        return None
    if any(each.spec.dtype is not VarType.FP32 for each in (x, *vectors)):
        return None
    weight, bias = bind(fold_into_filter, None, None, *vectors, epsilon=root.attrs["epsilon"])
    out = bind(REGISTRY["conv2d"], x, weight, groups=channels, data_format=layout)
    return bind(elementwise_add, out, bias, axis=channel_axis(layout, 4))


def _kind(layer: ConvLayer, weight: Value) -> str:
    """A letter: d for depthwise, p for pointwise, and - for any other."""
    outputs, inputs, *window = weight.spec.shape
    if layer.transposed:
        return "-"
    if inputs == 1 and outputs == layer.groups > 1:
        return "d"
    unpadded = layer.padding_algorithm != "EXPLICIT" or not any(layer.paddings)
    return "p" if unpadded and {*window, *layer.strides, layer.groups} == {1} else "-"


def _chain(**parts: Any) -> Op:
    return Op("conv_chain", **parts).named("chain")


@_chaining.rewrites(Op(*_CONVOLUTIONS, Filter=_Frozen(), Input=_chain(Residual=None) | Var()))
def _convolution(root: Node, weight: Value, chain: Node | None) -> Value | None:
    x, attrs = root["Input"], dict(root.attrs)
    layout = attrs.pop("data_format")
    layer = ConvLayer(**attrs)
    if x.spec.rank != 4 or x.spec.dtype is not weight.spec.dtype:
        return None
    if chain and chain.attrs["data_format"] == layout:
        layers, filters = (*chain.attrs["layers"], layer), [*chain["Filter"], weight]
        if "".join(map(_kind, layers, filters)) in ("pd", "dp", "pdp"):
            vectors = {slot: [*chain[slot], None] for slot in ("Bias", "Slopes")}
            return chain.replace(layers=layers, Filter=filters, **vectors)
    inputs = x, None, None if layer.transposed else x, [weight], [None], [None]
    return bind(conv_chain, *inputs, layers=(layer,), data_format=layout)


def _is_linear(layers: tuple[ConvLayer, ...]) -> bool:
    return layers[-1].activation is None


def _channels(chain: Node) -> tuple[int, int]:
    """Their axis in the result, and their number."""
    axis = channel_axis(chain.attrs["data_format"], 4)
    return axis, chain.output.spec.shape[axis]


@_chaining.rewrites(
    Op("elementwise_add", X=_chain(Residual=None, layers=_is_linear), Y=Var("bias", rank=1)),
    source="chain",
)
def _bias(root: Node, chain: Node, bias: Value) -> Value | None:
    *earlier, own = chain["Bias"]
    fits = (root.attrs["axis"] % 4, *bias.spec.shape) == _channels(chain)
    if own or not fits or bias.spec.dtype is not VarType.FP32:
        return None
    return chain.replace(Bias=[*earlier, bias])


def _sum(**terms: Pattern) -> Op:
    return Op("elementwise_add", axis=lambda axis: axis in (-1, 0), **terms)


_BARE, _RESIDUAL = _chain(Residual=None), Var("residual", rank=4)


@_chaining.rewrites(_sum(X=_BARE, Y=_RESIDUAL) | _sum(X=_RESIDUAL, Y=_BARE), source="chain")
def _residual(root: Node, chain: Node, residual: Value) -> Value | None:
    sizes = zip(residual.spec.shape, chain.output.spec.shape)
    if residual.spec.dtype is not VarType.FP32 or any((a == 1) != (b == 1) for a, b in sizes):
        return None
    lod_source = residual if residual is root["X"] else chain["LodSource"]
    last = not _is_linear(chain.attrs["layers"])
    return chain.replace(Residual=residual, LodSource=lod_source, residual_last=last)


_LINEAR = _chain(layers=_is_linear)
_PLAIN = "relu", "sigmoid", "tanh", "swish", "hard_sigmoid"


@_chaining.rewrites(
    Op(*_PLAIN, X=_LINEAR)
    | Op("relu6", X=_LINEAR, threshold=lambda threshold: threshold > 0)
    | Op("leaky_relu", X=_LINEAR, alpha=lambda alpha: alpha <= 1)
    | Op("hard_swish", X=_LINEAR, threshold=lambda threshold: threshold > 0, scale=bool)
    | Op("mish", X=_LINEAR, threshold=lambda threshold: not 0 < threshold < 20)
    | Op("brelu", X=_LINEAR)
    | Op("clip", X=_LINEAR, Min=None, Max=None)
    | Op("prelu", X=_LINEAR, Alpha=Var("slopes")),
    source="chain",
)
def _activation(root: Node, chain: Node, slopes: Value | None) -> Value | None:
    attrs, (*earlier, layer) = root.attrs, chain.attrs["layers"]
    if attrs.get("min", attrs.get("t_min", 0)) > attrs.get("max", attrs.get("t_max", 0)):
        return None
    if slopes:
        count = {"all": 1, "channel": _channels(chain)[0] == 1 and _channels(chain)[1]}
        if math.prod(slopes.spec.shape) != count.get(attrs["mode"]):
            return None
    layer = layer._replace(activation=Activation(root.type, tuple(attrs.items())))
    return chain.replace(layers=(*earlier, layer), Slopes=[*chain["Slopes"][:-1], slopes])
