"""Writes a convolution over sequences as a matmul on its windows, which has commands and a VJP."""

from refluid.compiler.graph import Node, Value
from refluid.compiler.pattern import Op, PatternPass, Var
from refluid.core.interpreter import bind
from refluid.core.shapes import product
from refluid.ops.math.linear import fc
from refluid.ops.sequence.reductions import sequence_pool
from refluid.ops.sequence.windows import sequence_unfold

# Larger filters gain more from the sparse gradient of a maximum than the tape costs them.
_MOST_WEIGHTS = 2**15

unfold_sequence_convs = PatternPass("unfold_sequence_convs")


def _windows(conv: Node) -> Value:
    start, length = conv.attrs["context_start"], conv.attrs["context_length"]
    return bind(sequence_unfold, conv["X"], start=start, length=length)


@unfold_sequence_convs.rewrites(Op("sequence_conv", X=Var(rank=2), padding_trainable=False))
def _convolution(root: Node) -> Value:
    return bind(fc, _windows(root), root["Filter"])


@unfold_sequence_convs.rewrites(
    Op("sequence_conv_max", X=Var(rank=2), Filter=Var("frozen", constant=True) | Var())
)
def _pooled_convolution(root: Node, frozen: Value | None) -> Value | None:
    weight, bias, activation = root["Filter"], root["Bias"], root.attrs["activation"]
    if not (frozen or 0 < product(weight.spec.shape) <= _MOST_WEIGHTS):
        return None
    if bias and bias.spec.shape != weight.spec.shape[1:]:
        return None
    activation = "" if activation == "identity" else activation
    responses = bind(fc, _windows(root), weight, bias, activation_type=activation)
    return bind(sequence_pool, responses, pooltype="MAX", pad_value=root.attrs["pad_value"])
