"""Fuses a convolution, or a batch norm in training, with a bias, a residual and an activation."""

from typing import Any

from refluid.compiler.graph import Node, Value
from refluid.compiler.pattern import Op, Pattern, PatternPass, Var
from refluid.core.interpreter import bind
from refluid.core.primitive import Primitive
from refluid.ops.vision.epilogue import IDENTITY, Epilogue
from refluid.ops.vision.fused import batch_norm_by_place, fused_batch_norm, fused_conv2d
from refluid.ops.vision.layouts import CHANNELS_LAST
from refluid.ops.vision.normalization import uses_running_statistics

# conv2d, elementwise_add and relu, relu6 or leaky_relu become one fused_conv2d.
fuse_convolutions = PatternPass("fuse_convolutions")


# batch_norm, elementwise_add and relu, relu6 or leaky_relu become one fused_batch_norm.
fuse_batch_norms = PatternPass("fuse_batch_norms")


def channel_axis(layout: str, rank: int) -> int:
    return rank - 1 if layout in CHANNELS_LAST else 1


def is_channel_bias(add: Node, conv: Node) -> bool:
    """Whether an elementwise_add of a convolution's result adds one number to each channel."""
    weight, bias = conv["Filter"].spec, add["Y"].spec
    axis = weight.rank - 1 if add.attrs["axis"] == -1 else add.attrs["axis"]
    outputs = weight.shape[1 if conv.type == "conv2d_transpose" else 0]
    one_a_channel = bias.shape == (outputs,) != (-1,) and bias.dtype == weight.dtype
    return one_a_channel and axis == channel_axis(conv.attrs["data_format"], weight.rank)


def is_frozen(batch_norm: Node) -> bool:
    flags = "is_test", "use_global_stats", "trainable_statistics"
    return uses_running_statistics(*(batch_norm.attrs[flag] for flag in flags))


@fuse_convolutions.rewrites(
    Op("conv2d", "depthwise_conv2d", Input=Var("x"), Filter=Var("weight", rank=4))
)
def _convolution(root: Node, x: Value, weight: Value) -> Value:
    return bind(fused_conv2d, x, None, x, weight, **root.attrs)


_BARE_CONV = Op("fused_conv2d", Bias=None, Residual=None, epilogue=IDENTITY).named("conv")


@fuse_convolutions.rewrites(Op("elementwise_add", X=_BARE_CONV, Y=Var("bias")), source="conv")
def _conv_bias(root: Node, conv: Node, bias: Value) -> Value | None:
    return conv.replace(Bias=bias) if is_channel_bias(root, conv) else None


@fuse_batch_norms.rewrites(Op("batch_norm", X=Var("x"), MomentumTensor=None))
def _batch_norm(root: Node, x: Value) -> Any:
    if is_frozen(root):
        return None
    vectors = (root[slot] for slot in ("Scale", "Bias", "Mean", "Variance"))
    attrs = {name: root.attrs[name] for name in ("momentum", "epsilon", "data_layout")}
    return bind(fused_batch_norm, x, None, x, *vectors, **attrs)


def _fuse_epilogues(fusion: PatternPass, op: Primitive) -> None:
    """Merge a sum or an activation into the fused operator before it."""

    def unfinished(**parts: Any) -> Op:
        return Op(op.name, epilogue=IDENTITY, **parts).named("fused", keeps_outputs=True)

    def add(**terms: Pattern) -> Op:
        return Op("elementwise_add", axis=lambda axis: axis in (-1, 0), **terms)

    bare, residual = unfinished(Residual=None), Var("residual")

    @fusion.rewrites(add(X=bare, Y=residual) | add(X=residual, Y=bare), source="fused")
    def fuse_residual(root: Node, fused: Node, residual: Value) -> Value | None:
        first, second = root["X"].spec, root["Y"].spec
        if not (first.rank == second.rank > 0 and first.dtype is second.dtype):
            return None
        lod_source = residual if residual is root["X"] else fused["LodSource"]
        return fused.replace(Residual=residual, LodSource=lod_source)

    @fusion.rewrites(
        Op("relu", X=unfinished())
        | Op("relu6", X=unfinished(), threshold=lambda threshold: threshold > 0)
        | Op("leaky_relu", X=unfinished(), alpha=lambda alpha: 0 <= alpha <= 1),
        source="fused",
    )
    def fuse_activation(root: Node, fused: Node) -> Value:
        slope, cap = root.attrs.get("alpha", 0.0), root.attrs.get("threshold", IDENTITY.cap)
        return fused.replace(epilogue=Epilogue(slope, cap))


_fuse_epilogues(fuse_convolutions, fused_conv2d)
_fuse_epilogues(fuse_batch_norms, fused_batch_norm)
_fuse_epilogues(fuse_batch_norms, batch_norm_by_place)
