"""Matmuls of a batch of matrices. Parameters called `_item` are the strides between them."""

from refluid.backends.cpu.jit.toolchain import Floats, routine
from refluid.backends.cpu.jit.vectors import LANES, load, null, store
from refluid.backends.cpu.routines.matmul import multiply


@routine
def multiply_each(
    scratch: Floats,
    first: int,
    last: int,
    top: int,
    tall: int,
    left: int,
    wide: int,
    c: Floats,
    rows: int,
    width: int,
    depth: int,
    alpha: float,
    a: Floats,
    a_item: int,
    a_row: int,
    a_step: int,
    b: Floats,
    b_item: int,
    b_row: int,
    b_step: int,
) -> None:
    """A block of `c = alpha * a @ b` for the items from `first` to `last`. `c` is contiguous."""
    for item in range(first, last):
        out = c + ((item * rows + top) * width + left)
        x, y = a + (item * a_item + top * a_row), b + (item * b_item + left * b_step)
        multiply(
            scratch, out, width, x, a_row, a_step, y, b_row, b_step, null(), 0, tall, depth, wide, 0
        )
        for m in range(tall if alpha != 1 else 0):
            for n in range(0, wide, LANES):
                at = out + (m * width + n)
                store(at, load(at, wide - n) * alpha, wide - n)
