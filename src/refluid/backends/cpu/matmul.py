"""Native matmuls, and weights laid out for them."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from torch import Tensor

from refluid.backends.common.packing import is_packed, memoized
from refluid.backends.cpu.jit.launch import (
    ALIGNMENT,
    NativeRoutine,
    address,
    contiguous,
    launch,
    padded,
    threads_for,
)
from refluid.ops.math.named_activations import ACTIVATIONS, GELUS

PACK, MULTIPLY = NativeRoutine("matmul.pack"), NativeRoutine("matmul.multiply_part")
# In a recording, the strides of a matrix that lies as `panels_of` gives it.
PACKED = (-1, -1)

ACTIVATION_CODES = {name: code for code, name in enumerate(ACTIVATIONS | GELUS)}

Block = tuple[int, int, int, int]  # of a result: top, height, left, width
Rows = tuple[int, int]  # an address, and the stride between rows
Factor = tuple[int, int, int]  # an address and both strides, which are 0 for packed panels


def matmul_calls(
    parts: Iterable[Block],
    out: Rows,
    a: Factor,
    b: Factor,
    depth: int,
    initial: Rows = (0, 0),
    activation: str = "identity",
) -> list[bytes]:
    """A call for each part of `out = activation(initial + a @ b)`. A bias has a stride of 0."""
    rest = *out, *a, *b, *initial, depth, ACTIVATION_CODES[activation]
    return [MULTIPLY.call(*block, *rest) for block in parts]


def multiply(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    activation: str = "identity",
    onto: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The native matmul, of checked float32 matrices that are not empty.

    With `onto`, a contiguous matrix, the matmul is added to that and not to a bias. The result
    goes to `out`, which is contiguous too, or else to `onto` or to new memory.
    """
    a, a_row, a_step = strided(a)
    rows, depth = a.shape
    width = b.shape[1]
    b, b_row, b_step = operand(b)
    if out is None:
        out = a.new_empty(rows, width) if onto is None else onto
    initial, initial_row = (contiguous(bias), 0) if onto is None else (onto, width)
    parts = blocks(rows, width, threads_for(rows * depth * width), 16 if b_step else ALIGNMENT)
    factors = (a.data_ptr(), a_row, a_step), (b.data_ptr(), b_row, b_step)
    start = address(initial), initial_row
    launch(matmul_calls(parts, (out.data_ptr(), width), *factors, depth, start, activation))
    return out


def strided(matrix: Tensor) -> tuple[Tensor, int, int]:
    """The matrix, or a copy, with its two strides: one of them is 1, and the second is not 0."""
    row, step = matrix.stride()
    if step == 1 or (row == 1 and step):
        return matrix, row, step
    return matrix.contiguous(), matrix.shape[1], 1


def operand(weight: Tensor) -> tuple[Tensor, int, int]:
    """A right factor and its strides, which are 0 if it is packed."""
    return (memoized(weight, panels_of), 0, 0) if is_packed(weight) else strided(weight)


def prepacked(weight: Any) -> Tensor | None:
    """The tensor behind a Tensor or a Ref, if layouts may be kept with it."""
    tensor = getattr(weight, "tensor", weight)
    return tensor if is_packed(tensor) else None


def panels_of(weight: Tensor) -> Tensor:
    return pack_matrices([weight])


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
def blocks(rows: int, width: int, parts: int, multiple: int = 16) -> list[Block]:
    """Cut a result into at most `parts` blocks."""

    def shape(across: int) -> tuple[int, int]:
        return -(-rows // (parts // across)), -(-width // (across * multiple)) * multiple

    # Each block packs its own columns and reads its own rows, which favors squarer ones.
    shapes = [shape(across) for across in range(1, parts + 1) if parts % across == 0]
    tall, wide = min(shapes, key=lambda each: (each[0] + 16) * (each[1] + 12))
    return [
        (top, min(tall, rows - top), left, min(wide, width - left))
        for top in range(0, rows, tall)
        for left in range(0, width, wide)
    ]
