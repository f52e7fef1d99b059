"""Functions of each value, and the sum of their squares."""

from refluid.backends.cpu.jit.toolchain import Floats, routine
from refluid.backends.cpu.jit.vectors import LANES, full, lane_sum, load, store
from refluid.backends.cpu.routines import functions

_TERMS = 64  # Longer sums go in parts, which keeps their digits.


@routine
def tanh(scratch: Floats, x: Floats, out: Floats, count: int) -> None:
    for j in range(0, count, LANES):
        store(out + j, functions.tanh(load(x + j, count - j)), count - j)


@routine
def sum_squares(scratch: Floats, x: Floats, out: Floats, count: int) -> None:
    total = 0.0
    for first in range(0, count, _TERMS * LANES):
        part = full(0.0)
        for j in range(first, min(first + _TERMS * LANES, count), LANES):
            values = load(x + j, count - j)
            part = part + values * values
        total += lane_sum(part)
    out[0] = total
