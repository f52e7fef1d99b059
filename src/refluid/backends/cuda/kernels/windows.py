"""Copies of rows, and their transposes, which gather and so sum in a fixed order.

The grid is (sequences, tiles of columns, shares of a sequence's rows).
"""

import triton.language as tl

from refluid.backends.cuda.kernels.language import Pointer, kernel, sequence_span


@kernel
def unfold(
    rows: Pointer,
    windows: Pointer,
    offsets: Pointer,
    width: tl.int64,
    window_start: tl.int64,
    window_length: tl.int64,
    TRANSPOSED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """`windows[t, k] = rows[t + window_start + k]`, or zero outside the sequence."""
    start, length = sequence_span(offsets, tl.program_id(0))
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    for first in range(tl.program_id(2) * ROWS, length, tl.num_programs(2) * ROWS):
        step = first + tl.arange(0, ROWS)[:, None]
        mask = (step < length) & (columns < width)
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        for k in range(window_length):
            other = step - (window_start + k) if TRANSPOSED else step + (window_start + k)
            present = mask & (other >= 0) & (other < length)
            if TRANSPOSED:
                at = ((start + other) * window_length + k) * width + columns
                total += tl.load(windows + at, present, 0.0)
            else:
                x = tl.load(rows + (start + other) * width + columns, present, 0.0)
                tl.store(windows + ((start + step) * window_length + k) * width + columns, x, mask)
        if TRANSPOSED:
            tl.store(rows + (start + step) * width + columns, total, mask)


@kernel
def repeat(
    rows: Pointer,
    copies: Pointer,
    offsets: Pointer,
    copy_offsets: Pointer,
    width: tl.int64,
    TRANSPOSED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Each sequence again and again, until it fills its span of `copies`."""
    start, length = sequence_span(offsets, tl.program_id(0))
    target, filled = sequence_span(copy_offsets, tl.program_id(0))
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    for first in range(tl.program_id(2) * ROWS, length, tl.num_programs(2) * ROWS):
        step = first + tl.arange(0, ROWS)[:, None]
        mask, own = (step < length) & (columns < width), rows + (start + step) * width + columns
        x = tl.zeros((ROWS, COLUMNS), tl.float32) if TRANSPOSED else tl.load(own, mask, 0.0)
        for copy in range(target, target + filled, length):
            if TRANSPOSED:
                x += tl.load(copies + (copy + step) * width + columns, mask, 0.0)
            else:
                tl.store(copies + (copy + step) * width + columns, x, mask)
        if TRANSPOSED:
            tl.store(own, x, mask)
