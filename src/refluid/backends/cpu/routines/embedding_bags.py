"""Sums of a table's rows over each sequence of ids. Without offsets, each id is a sequence."""

import math

from refluid.backends.cpu.jit.toolchain import Floats, Words, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, full, load, prefetch, store

_SQRT = 2  # as in `backends/cpu/embedding_bags.py`
_IDS_AHEAD = 24
_LINE, _FLOATS_PREFETCHED = 16, 64


@routine
def forward(
    scratch: Floats,
    ids: Words,
    offsets: Words,
    width: int,
    padding_id: int,
    pooling: int,
    first: int,
    last: int,
    out: Floats,
    stride: int,
    table: Floats,
    height: int,
    pad_value: float,
    refused: Words,
) -> None:
    """Fill `width` columns of rows `first` to `last`. An id outside the table sets `refused`."""
    final = _start(offsets, last)
    for place in range(_start(offsets, first), final):
        if not 0 <= ids[place] < height:
            refused[0] = 1
            return
    for row in range(first, last):
        start, end = _start(offsets, row), _start(offsets, row + 1)
        divisor = _divisor(pooling, end - start)
        for place in range(start + _IDS_AHEAD, min(end + _IDS_AHEAD, final)):
            prefetch_row(table + ids[place] * width, width)
        for j in range(0, width, LANES):
            total = full(0.0 if end > start else pad_value)
            for place in range(start, end):
                if ids[place] != padding_id:
                    total = total + load(table + (ids[place] * width + j), width - j)
            store(out + (row * stride + j), total / divisor if pooling else total, width - j)


@routine
def backward(
    scratch: Floats,
    ids: Words,
    offsets: Words,
    width: int,
    padding_id: int,
    pooling: int,
    first: int,
    last: int,
    grad: Floats,
    stride: int,
    ids_out: Words,
    values: Floats,
) -> None:
    """Copy each id of rows `first` to `last`, with the gradient of its row of the table."""
    for row in range(first, last):
        start, end = _start(offsets, row), _start(offsets, row + 1)
        divisor = _divisor(pooling, end - start)
        for place in range(start, end):
            ids_out[place] = ids[place]
        for j in range(0, width, LANES):
            share = load(grad + (row * stride + j), width - j)
            if pooling:
                share = share / divisor
            for place in range(start, end):
                padded = ids[place] == padding_id
                store(values + (place * width + j), full(0.0) if padded else share, width - j)


@helper
def prefetch_row(row: Floats, width: int) -> None:
    """Even a short row may lie across two cache lines."""
    for j in range(0, min(width, _FLOATS_PREFETCHED), _LINE):
        prefetch(row + j)
    prefetch(row + (width - 1))


@helper
def _start(offsets: Words, row: int) -> int:
    return offsets[row] if offsets else row


@helper
def _divisor(pooling: int, length: int) -> float:
    count = 1.0 * max(length, 1)
    return math.sqrt(count) if pooling == _SQRT else count
