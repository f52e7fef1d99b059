"""Losses."""

from paddle.fluid.framework import Variable
from paddle.fluid.layer_helper import LayerHelper, emit

__all__ = ["cross_entropy", "softmax_with_cross_entropy", "square_error_cost"]


def cross_entropy(
    input: Variable, label: Variable, soft_label: bool = False, ignore_index: int = -100
) -> Variable:
    """The cross entropy of probabilities against class ids or, with `soft_label`, distributions."""
    if soft_label:
        return emit("cross_entropy", X=input, Label=label, soft_label=True)
    return emit("cross_entropy2", X=input, Label=label, ignore_index=ignore_index)


def softmax_with_cross_entropy(
    logits: Variable,
    label: Variable,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Variable | tuple[Variable, Variable]:
    """The cross entropy of the softmax of `logits`, always computed in the stable way."""
    options = {"soft_label": soft_label, "ignore_index": ignore_index, "axis": axis}
    layer = LayerHelper("softmax_with_cross_entropy")
    softmax, loss = layer.emit(layer.layer_type, Logits=logits, Label=label, **options)
    return (loss, softmax) if return_softmax else loss


def square_error_cost(input: Variable, label: Variable) -> Variable:
    """(input - label) ** 2, value by value."""
    layer = LayerHelper("square_error_cost")
    return layer.emit("square", X=layer.emit("elementwise_sub", X=input, Y=label))
