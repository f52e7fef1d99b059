"""Native matrix products, and weights laid out for them."""

from functools import cached_property, lru_cache
from typing import overload

from torch import Tensor

from refluid.core.checks import check_size, matrix_shape
from refluid.errors import EnforceNotMet
from refluid.kernels.activations import ACTIVATIONS
from refluid.kernels.launch import (
    ALIGNMENT,
    Routine,
    address,
    contiguous,
    launch,
    padded,
    threads_for,
)

PACK, MULTIPLY = Routine("products.pack"), Routine("products.multiply_part")

ACTIVATION_CODES = {name: code for code, name in enumerate(ACTIVATIONS)}


class Packed:
    """A weight that no longer changes. Its layout for the kernel is made on first use."""

    def __init__(self, original: Tensor) -> None:
        self.original = original

    @cached_property
    def panels(self) -> Tensor:
        return pack_matrices([self.original])


Weight = Tensor | Packed


@overload
def unpacked(weight: Weight) -> Tensor: ...
@overload
def unpacked(weight: None) -> None: ...
def unpacked(weight: Weight | None) -> Tensor | None:
    return weight.original if isinstance(weight, Packed) else weight


def product_shape(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[int, int, int]:
    """The rows, depth and width of `x @ weight + bias`, which must fit together."""
    (rows, depth), (height, width) = matrix_shape("x", x), matrix_shape("the weight", weight)
    if depth != height:
        raise EnforceNotMet(f"cannot multiply shapes {[rows, depth]} and {[height, width]}")
    check_size("the bias", bias, width)
    return rows, depth, width


def multiply(
    a: Tensor,
    b: Weight,
    bias: Tensor | None = None,
    activation: str = "identity",
    onto: Tensor | None = None,
) -> Tensor:
    """The native product, of checked float32 matrices that are not empty.

    With `onto`, a contiguous matrix, the product is added to that and not to a bias.
    """
    a, a_row, a_step = strided(a)
    rows, depth = a.shape
    width = unpacked(b).shape[1]
    b, b_row, b_step = operand(b)
    out = a.new_empty(rows, width) if onto is None else onto
    initial, initial_row = (contiguous(bias), 0) if onto is None else (onto, width)
    factors = a.data_ptr(), a_row, a_step, b.data_ptr(), b_row, b_step
    rest = (
        out.data_ptr(),
        width,
        *factors,
        address(initial),
        initial_row,
        depth,
        ACTIVATION_CODES[activation],
    )
    parts = blocks(rows, width, threads_for(rows * depth * width), 16 if b_step else ALIGNMENT)
    launch([MULTIPLY.call(*block, *rest) for block in parts])
    return out


def strided(matrix: Tensor) -> tuple[Tensor, int, int]:
    """The matrix, or a copy, with its two strides: one of them is 1, and the second is not 0."""
    row, step = matrix.stride()
    if step == 1 or (row == 1 and step):
        return matrix, row, step
    return matrix.contiguous(), matrix.shape[1], 1


def operand(weight: Weight) -> tuple[Tensor, int, int]:
    """A right factor and its strides, which are 0 if it is packed."""
    return (weight.panels, 0, 0) if type(weight) is Packed else strided(unpacked(weight))


def pack_matrices(matrices: list[Tensor]) -> Tensor:
    """The panels of each matrix, one after the other."""
    sources = [strided(matrix) for matrix in matrices]
    sizes = [matrix.shape[0] * padded(matrix.shape[1]) for matrix in matrices]
    panels = matrices[0].new_empty(sum(sizes))
    chain, offset = b"", 0
    for (matrix, row, step), size in zip(sources, sizes):
        chain += PACK.call(address(panels, offset), matrix.data_ptr(), row, step, *matrix.shape)
        offset += size
    launch([chain])
    return panels


@lru_cache(maxsize=256)
def blocks(
    rows: int, width: int, parts: int, multiple: int = 16
) -> list[tuple[int, int, int, int]]:
    """Cut a result into at most `parts` blocks, as (top, height, left, width)."""

    def shape(across: int) -> tuple[int, int]:
        return -(-rows // (parts // across)), -(-width // (across * multiple)) * multiple

    # Each block packs its own columns and reads its own rows, which favours squarer ones.
    shapes = [shape(across) for across in range(1, parts + 1) if parts % across == 0]
    tall, wide = min(shapes, key=lambda each: (each[0] + 6) * (each[1] + 12))
    return [
        (top, min(tall, rows - top), left, min(wide, width - left))
        for top in range(0, rows, tall)
        for left in range(0, width, wide)
    ]
