"""Optimizer steps with a row-sparse gradient whose ids are sorted. Nothing is atomic."""

import triton.language as tl

from refluid.backends.cuda.kernels.language import Pointer, kernel


@kernel
def sum_runs(
    ids: Pointer,
    order: Pointer,
    values: Pointer,
    totals: Pointer,
    slots: Pointer,
    count: tl.int64,
    height: tl.int64,
    width: tl.int64,
    EVERY_ROW: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """The program at the start of a run of one id sums its values, into that row of `totals`.

    With EVERY_ROW it also notes the row in `slots[id]`.
    """
    start = tl.program_id(0).to(tl.int64)
    own = tl.load(ids + start)
    if (own != tl.load(ids + start - 1, start > 0, -1)) & (own >= 0) & (own < height):
        columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
        sums, end = tl.zeros((ROWS, COLUMNS), tl.float32), start
        found = tl.full((), ROWS, tl.int32)
        while found == ROWS:
            places = end + tl.arange(0, ROWS)
            same = tl.load(ids + places, places < count, -1) == own
            rows = values + tl.load(order + places, same, 0)[:, None] * width
            sums += tl.load(
                rows + columns[None, :], same[:, None] & (columns < width)[None, :], 0.0
            )
            found, end = tl.sum(same.to(tl.int32), 0), end + ROWS
        tl.store(totals + start * width + columns, tl.sum(sums, 0), columns < width)
        if EVERY_ROW:
            tl.store(slots + own, start, tl.program_id(1) == 0)


@kernel
def step(
    ids: Pointer,
    totals: Pointer,
    slots: Pointer,
    rate: Pointer,
    param: Pointer,
    moment1: Pointer,
    moment2: Pointer,
    power1: Pointer,
    power2: Pointer,
    count: tl.int64,
    height: tl.int64,
    width: tl.int64,
    decay1: tl.float32,
    decay2: tl.float32,
    gain1: tl.float32,
    gain2: tl.float32,
    epsilon: tl.float32,
    FORMULA: tl.constexpr,
    EVERY_ROW: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """A program takes a tile of the table with EVERY_ROW, and otherwise one of `totals`.

    A gain is one minus its decay, rounded once.
    """
    places = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    if EVERY_ROW:
        row, slot = places, tl.load(slots + places, places < height, -1)
        mask = (row < height) & (columns < width)
    else:
        row, slot = tl.load(ids + places, places < count, -1), places
        before = tl.load(ids + places - 1, (places > 0) & (places < count), -1)
        mask = (row != before) & (row >= 0) & (row < height) & (columns < width)
    at = row * width + columns
    grad = tl.load(totals + slot * width + columns, mask & (slot >= 0), 0.0)
    weights, scale = tl.load(param + at, mask, 0.0), tl.load(rate)
    if FORMULA == "SGD":
        change = grad
    elif FORMULA == "ADAGRAD":
        first = tl.load(moment1 + at, mask, 0.0) + grad * grad
        change = grad / (tl.sqrt_rn(first) + epsilon)
    elif FORMULA == "ADAM":
        first = tl.load(moment1 + at, mask, 0.0) * decay1 + grad * gain1
        second = tl.load(moment2 + at, mask, 0.0) * decay2 + grad * grad * gain2
        change = first / (tl.sqrt_rn(second) + epsilon)
        scale *= tl.sqrt_rn(1.0 - tl.load(power2)) / (1.0 - tl.load(power1))
    else:
        first = tl.load(moment1 + at, mask, 0.0) * decay1 + grad
        change = grad + first * decay1 if FORMULA == "NESTEROV" else first
    # The thread that stores a number need not be the only one that loads it.
    tl.debug_barrier()
    tl.store(param + at, weights - scale * change, mask)
    if FORMULA != "SGD":
        tl.store(moment1 + at, first, mask)
    if FORMULA == "ADAM":
        tl.store(moment2 + at, second, mask)
