"""Cosines of rows `first` to `last`. The rows of `y` are `y_row` apart, which may be 0."""

import math

from refluid.backends.cpu.jit.toolchain import Floats, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, load, store
from refluid.backends.cpu.routines.functions import dot


@helper
def _length(row: Floats, width: int) -> float:
    squares = dot(row, row, width)
    return 1e-4 if squares < 1e-8 else math.sqrt(squares)  # so a NaN stays


@routine
def cosines(
    scratch: Floats,
    first: int,
    last: int,
    width: int,
    y_row: int,
    x: Floats,
    y: Floats,
    out: Floats,
) -> None:
    for row in range(first, last):
        a, b = x + row * width, y + row * y_row
        out[row] = dot(a, b, width) / (_length(a, width) * _length(b, width))


@routine
def gradients(
    scratch: Floats,
    first: int,
    last: int,
    width: int,
    y_row: int,
    x: Floats,
    y: Floats,
    grad: Floats,
    out: Floats,
    d_x: Floats,
    d_y: Floats,
) -> None:
    """`d_y` has a row for each of `x`."""
    for row in range(first, last):
        a, b = x + row * width, y + row * y_row
        a_length, b_length = _length(a, width), _length(b, width)
        across, along = grad[row] / (a_length * b_length), grad[row] * out[row]
        a_along, b_along = along / (a_length * a_length), along / (b_length * b_length)
        for j in range(0, width, LANES):
            left = width - j
            own, other = load(a + j, left), load(b + j, left)
            store(d_x + (row * width + j), other * across - own * a_along, left)
            store(d_y + (row * width + j), own * across - other * b_along, left)
