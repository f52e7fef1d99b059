"""Sums along the middle axis of a [planes, count, width] array, divided by a number."""

from refluid.backends.cpu.jit.launch import BLOCK
from refluid.backends.cpu.jit.toolchain import Floats, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, full, lane_sum, load, store
from refluid.backends.cpu.routines.functions import add_to, clear

_TERMS = 256  # added at a time, or a long sum would lose its last digits


@helper
def _row_sum(row: Floats, count: int) -> float:
    total = 0.0
    for start in range(0, count, _TERMS * LANES):
        sums = full(0.0)
        for j in range(start, min(start + _TERMS * LANES, count), LANES):
            sums = sums + load(row + j, count - j)
        total += lane_sum(sums)
    return total


@routine
def sums(
    scratch: Floats,
    top: int,
    tall: int,
    left: int,
    wide: int,
    out: Floats,
    x: Floats,
    count: int,
    width: int,
    divisor: float,
) -> None:
    """For `tall` planes from `top`, and `wide` columns from `left`."""
    for plane in range(top, top + tall):
        if width == 1:
            out[plane] = _row_sum(x + plane * count, count) / divisor
            continue
        for n in range(left, left + wide, BLOCK):
            target, span = out + (plane * width + n), min(BLOCK, left + wide - n)
            clear(target, span)
            for start in range(0, count, _TERMS):
                clear(scratch, span)
                for row in range(start, min(start + _TERMS, count)):
                    add_to(scratch, x + ((plane * count + row) * width + n), span)
                add_to(target, scratch, span)
            for j in range(0, span, LANES):
                store(target + j, load(target + j, span - j) / divisor, span - j)
