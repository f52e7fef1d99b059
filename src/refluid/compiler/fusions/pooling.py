"""Fuses a convolution over sequences with the max pooling after it."""

from refluid.compiler.graph import Node, Value
from refluid.compiler.pattern import Op, PatternPass, Var
from refluid.core.interpreter import bind
from refluid.ops.sequence.windows import sequence_conv_max

_CONV = Op("sequence_conv", padding_trainable=False).named("conv")
_BIASED = _CONV | Op("elementwise_add", X=_CONV, Y=Var("bias", rank=1), axis=lambda a: a in (-1, 1))
_ACTIVATED = _BIASED | Op("relu", "tanh", "sigmoid", X=_BIASED).named("activation")


# A bias and a rising activation keep the maximum where it is, so they can follow the pooling. The
# gradient then needs only the window that won, for each sequence and filter.
fuse_max_pooling = PatternPass("fuse_max_pooling")


@fuse_max_pooling.rewrites(Op("sequence_pool", X=_ACTIVATED, pooltype="MAX"), source="conv")
def _pooled_convolution(
    root: Node, conv: Node, bias: Value | None, activation: Node | None
) -> Value:
    return bind(
        sequence_conv_max,
        conv["X"],
        conv["Filter"],
        bias,
        context_start=conv.attrs["context_start"],
        context_length=conv.attrs["context_length"],
        activation=activation.type if activation else "identity",
        pad_value=root.attrs["pad_value"],
    )
