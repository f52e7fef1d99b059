"""Matrix products, with bias and activation."""

from torch import Tensor

from refluid.errors import EnforceNotMet
from refluid.kernels.activations import activation_named
from refluid.kernels.checks import check_size, matrix_shape


class Packed:
    """A weight that no longer changes, laid out for the product kernel."""

    def __init__(self, original: Tensor) -> None:
        self.original = original


Weight = Tensor | Packed


def pack(weight: Tensor) -> Packed:
    """Lay out a [K, N] weight once, for many products."""
    return Packed(weight)


def unpacked(weight: Weight) -> Tensor:
    return weight.original if isinstance(weight, Packed) else weight


def linear(
    x: Tensor, weight: Weight, bias: Tensor | None = None, activation: str = "identity"
) -> Tensor:
    """`activation(x @ weight + bias)`, for a matrix `x`."""
    weight = unpacked(weight)
    (rows, depth), (height, width) = matrix_shape("x", x), matrix_shape("the weight", weight)
    if depth != height:
        raise EnforceNotMet(f"cannot multiply shapes {[rows, depth]} and {[height, width]}")
    check_size("the bias", bias, width)
    out = x @ weight if bias is None else bias.reshape(width).addmm(x, weight)
    return activation_named(activation)(out)
