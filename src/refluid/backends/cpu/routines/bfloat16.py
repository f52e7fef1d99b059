"""Matmuls of factors rounded to bfloat16, which sum in float32.

Neighbors along the depth form a pair, which takes the place of one float. A matrix of pairs is then
laid out and multiplied as `matmul` does it, with half the depth. An odd depth ends in a zero.
"""

from refluid.backends.cpu.jit.bfloat16 import multiply_pairs, pair_lanes, pair_neighbors
from refluid.backends.cpu.jit.launch import BLOCK_DEPTH
from refluid.backends.cpu.jit.microkernel import PANEL
from refluid.backends.cpu.jit.toolchain import Floats, routine
from refluid.backends.cpu.jit.vectors import LANES, full, load, prefetch, store
from refluid.backends.cpu.routines import matmul
from refluid.backends.cpu.routines.matmul import ROWS_AHEAD

_stream = matmul.streaming_matmul(multiply_pairs)


@routine
def round_rows(
    scratch: Floats, pairs: Floats, source: Floats, source_row: int, rows: int, depth: int
) -> None:
    """Write a contiguous matrix of pairs."""
    half = (depth + 1) // 2
    for m in range(rows):
        for k in range(0, half, LANES):
            at, left = source + (m * source_row + 2 * k), depth - 2 * k
            prefetch(at + 2 * source_row)
            prefetch(at + (2 * source_row + LANES))
            both = pair_neighbors(load(at, left), load(at + LANES, left - LANES))
            store(pairs + (m * half + k), both, half - k)


@routine
def pack(
    scratch: Floats, panels: Floats, b: Floats, b_row: int, b_step: int, depth: int, width: int
) -> None:
    """Write the panels of pairs of a matrix that has a stride of 1 along one of its axes."""
    half = (depth + 1) // 2
    if b_step == 1:
        for k in range(half):
            for n in range(0, width, LANES):
                at = b + (2 * k * b_row + n)
                prefetch(at + ROWS_AHEAD * b_row)
                prefetch(at + (ROWS_AHEAD + 1) * b_row)
                below = load(at + b_row, width - n) if 2 * k + 1 < depth else full(0.0)
                target = panels + ((n - n % PANEL) * half + n % PANEL + k * PANEL)
                store(target, pair_lanes(load(at, width - n), below), LANES)
        return
    for n in range(0, width, PANEL):
        wide = min(PANEL, width - n)
        for k in range(0, half, BLOCK_DEPTH):
            deep, source = min(BLOCK_DEPTH, half - k), b + (n * b_step + 2 * k)
            round_rows(scratch, scratch, source, b_step, wide, min(2 * deep, depth - 2 * k))
            matmul.pack(scratch, panels + (n * half + k * PANEL), scratch, 1, deep, deep, wide)


@routine
def multiply(
    scratch: Floats,
    c: Floats,
    c_row: int,
    a: Floats,
    a_in_panels: int,
    panels: Floats,
    bias: Floats,
    rows: int,
    half: int,
    width: int,
    activation: int,
) -> None:
    """`c = activation(bias + a @ panels)`. `a` holds rows of pairs, or its transpose's panels."""
    a_row, a_step, tall = (1, PANEL, PANEL) if a_in_panels else (half, 1, rows)
    for m in range(0, rows, tall):
        out, left, count = c + m * c_row, a + m * half, min(tall, rows - m)
        _stream(
            scratch,
            out,
            c_row,
            left,
            a_row,
            a_step,
            panels,
            bias,
            0,
            count,
            half,
            width,
            activation,
        )
