"""Pooling, its transpose and softmax. A program takes one sequence, and a tile of the columns."""

import triton
import triton.language as tl

from refluid.backends.cuda.kernels.language import (
    INF,
    NO_INDEX,
    Pointer,
    first_maximum,
    keep_greater,
    kernel,
    sequence_span,
)


@triton.jit
def _scaled(x: tl.tensor, length: tl.tensor, MODE: tl.constexpr) -> tl.tensor:
    if MODE == "AVERAGE":
        x = x / tl.maximum(length, 1).to(tl.float32)
    elif MODE == "SQRT":
        x = x / tl.sqrt(tl.maximum(length, 1).to(tl.float32))
    return x


@kernel
def pool(
    rows: Pointer,
    offsets: Pointer,
    out: Pointer,
    places: Pointer,
    width: tl.int64,
    empty: tl.float32,
    MODE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """MAX also writes `places`: the row of each maximum, or -1."""
    sequence = tl.program_id(0).to(tl.int64)
    start, length = sequence_span(offsets, sequence)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inside = columns < width
    present = columns < tl.where(length > 0, width, 0)
    if MODE == "FIRST":
        pooled = tl.load(rows + start * width + columns, present, 0.0)
    elif MODE == "LAST":
        pooled = tl.load(rows + (start + length - 1) * width + columns, present, 0.0)
    else:
        lanes = tl.full((ROWS, COLUMNS), -INF if MODE == "MAX" else 0.0, tl.float32)
        index = tl.full((ROWS, COLUMNS), NO_INDEX, tl.int32)
        for first in range(0, length, ROWS):
            steps = first + tl.arange(0, ROWS)[:, None]
            mask = (steps < length) & inside[None, :]
            x = tl.load(rows + (start + steps) * width + columns[None, :], mask, 0.0)
            if MODE == "MAX":
                lanes, index = keep_greater(lanes, index, x, steps.to(tl.int32), mask)
            else:
                lanes += x
        if MODE == "MAX":
            pooled, step = first_maximum(lanes, index)
            place = tl.where(length > 0, start + step, -1)
            tl.store(places + sequence * width + columns, place, inside)
        else:
            pooled = _scaled(tl.sum(lanes, 0), length, MODE)
    tl.store(out + sequence * width + columns, tl.where(length > 0, pooled, empty), inside)


@kernel
def unpool(
    pooled: Pointer,
    offsets: Pointer,
    out: Pointer,
    places: Pointer,
    width: tl.int64,
    MODE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """The transpose of `pool`. The grid's third axis shares out a long sequence."""
    sequence = tl.program_id(0).to(tl.int64)
    start, length = sequence_span(offsets, sequence)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = columns < width
    x = _scaled(tl.load(pooled + sequence * width + columns, inside, 0.0), length, MODE)
    if MODE == "MAX":
        place = tl.load(places + sequence * width + columns, inside, -1)
    elif MODE == "LAST":
        place = start + length - 1
    else:
        place = start
    for first in range(tl.program_id(2) * ROWS, length, tl.num_programs(2) * ROWS):
        row = start + first + tl.arange(0, ROWS)[:, None]
        if MODE == "MAX" or (MODE == "FIRST" or MODE == "LAST"):
            value = tl.where(row == place, x, 0.0)
        else:
            value = tl.broadcast_to(x, (ROWS, COLUMNS))
        tl.store(out + row * width + columns, value, (row < start + length) & inside)


@kernel
def softmax(scores: Pointer, offsets: Pointer, out: Pointer, ROWS: tl.constexpr):
    start, length = sequence_span(offsets, tl.program_id(0))
    scores, out = scores + start, out + start
    peaks = tl.full((ROWS,), -INF, tl.float32)
    for first in range(0, length, ROWS):
        steps = first + tl.arange(0, ROWS)
        peaks = tl.maximum(peaks, tl.load(scores + steps, steps < length, -INF))
    peak = tl.max(peaks, 0)
    sums = tl.zeros((ROWS,), tl.float32)
    for first in range(0, length, ROWS):
        steps = first + tl.arange(0, ROWS)
        sums += tl.exp(tl.load(scores + steps, steps < length, -INF) - peak)
    total = tl.sum(sums, 0)
    for first in range(0, length, ROWS):
        steps = first + tl.arange(0, ROWS)
        power = tl.exp(tl.load(scores + steps, steps < length, -INF) - peak)
        tl.store(out + steps, power / total, steps < length)


@kernel
def softmax_backward(
    grad: Pointer, out: Pointer, offsets: Pointer, d_scores: Pointer, ROWS: tl.constexpr
):
    start, length = sequence_span(offsets, tl.program_id(0))
    sums = tl.zeros((ROWS,), tl.float32)
    for first in range(0, length, ROWS):
        row = start + first + tl.arange(0, ROWS)
        mask = row < start + length
        sums += tl.load(grad + row, mask, 0.0) * tl.load(out + row, mask, 0.0)
    mean = tl.sum(sums, 0)
    for first in range(0, length, ROWS):
        row = start + first + tl.arange(0, ROWS)
        mask = row < start + length
        centered = tl.load(grad + row, mask, 0.0) - mean
        tl.store(d_scores + row, tl.load(out + row, mask, 0.0) * centered, mask)
