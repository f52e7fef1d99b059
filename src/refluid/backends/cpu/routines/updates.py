"""Optimizer steps. `refluid.ops.optimizers.foreach` has the same formulas in torch calls.

The routines read a table with a column for each of `count` parameters. Its rows hold sizes (-1 for
a sparse gradient), room for the corrected rates, and addresses, which are null where unused.
"""

import math

from refluid.backends.cpu.jit.launch import BLOCK, MATMUL_SCRATCH
from refluid.backends.cpu.jit.toolchain import Floats, Words, helper, routine
from refluid.backends.cpu.jit.vectors import (
    LANES,
    address_of,
    as_floats,
    as_words,
    floats_at,
    load,
    sqrt,
    store,
)
from refluid.backends.cpu.routines.embedding_bags import prefetch_row
from refluid.backends.cpu.routines.functions import add_to, clear, padded

_SGD, _MOMENTUM, _NESTEROV, _ADAGRAD, _ADAM = range(5)  # as in `Formula`
_SIZE, _GRAD, _STEP, _PARAM, _MOMENT1, _MOMENT2, _RATE, _POWER1, _POWER2 = range(9)
_SMALLEST_SHARE = 1024
_DIGIT_BITS = 11  # the most that one pass of the sort takes
_ROWS_AHEAD = 16


@routine
def prepare(
    scratch: Floats,
    table: Words,
    count: int,
    rule: int,
    decay1: float,
    decay2: float,
    epsilon: float,
) -> None:
    """Work out each parameter's rate, and advance Adam's powers."""
    for index in range(count):
        column = table + index
        rate = 1.0 * floats_at(column[_RATE * count])[0]
        if rule == _ADAM:
            first, second = floats_at(column[_POWER1 * count]), floats_at(column[_POWER2 * count])
            ahead1, ahead2 = (decay1, decay2) if column[_SIZE * count] < 0 else (1.0, 1.0)
            rate *= math.sqrt(1 - second[0] * ahead2) / (1 - first[0] * ahead1)
            store(first, load(first, 1) * decay1, 1)
            store(second, load(second, 1) * decay2, 1)
        as_floats(column + _STEP * count)[0] = rate


@routine
def all_dense(
    scratch: Floats,
    table: Words,
    count: int,
    rule: int,
    decay1: float,
    decay2: float,
    epsilon: float,
    part: int,
    parts: int,
) -> None:
    """Update one part of each parameter that has a dense gradient."""
    for index in range(count):
        column = table + index
        size = column[_SIZE * count]
        share = max(padded(-(-size // parts)), _SMALLEST_SHARE)
        start, end = part * share, min((part + 1) * share, size)
        grad = floats_at(column[_GRAD * count]) + start
        _update(column, count, rule, decay1, decay2, epsilon, grad, start, end)


@helper
def _update(
    column: Words,
    count: int,
    rule: int,
    decay1: float,
    decay2: float,
    epsilon: float,
    grad: Floats,
    start: int,
    end: int,
) -> None:
    """Update the values from `start` to `end`. `grad` holds the gradient of just those."""
    param, rate = floats_at(column[_PARAM * count]), as_floats(column + _STEP * count)[0]
    moment1, moment2 = floats_at(column[_MOMENT1 * count]), floats_at(column[_MOMENT2 * count])
    gain1, gain2 = 1 - decay1, 1 - decay2
    for j in range(start, end, LANES):
        n = end - j
        step = derivative = load(grad + (j - start), n)
        if rule == _ADAM:
            mean = decay1 * load(moment1 + j, n) + gain1 * derivative
            square = decay2 * load(moment2 + j, n) + gain2 * derivative * derivative
            store(moment1 + j, mean, n)
            store(moment2 + j, square, n)
            step = mean / (sqrt(square) + epsilon)
        elif rule == _ADAGRAD:
            square = load(moment1 + j, n) + derivative * derivative
            store(moment1 + j, square, n)
            step = derivative / (sqrt(square) + epsilon)
        elif rule != _SGD:
            velocity = decay1 * load(moment1 + j, n) + derivative
            store(moment1 + j, velocity, n)
            step = derivative + decay1 * velocity if rule == _NESTEROV else velocity
        store(param + j, load(param + j, n) - rate * step, n)


@routine
def check_ids(scratch: Floats, ids: Words, given: int, height: int, refused: Words) -> None:
    outside = False
    for place in range(given):
        outside |= (ids[place] < 0) | (ids[place] >= height)
    if outside:
        refused[0] = 1


@routine
def sparse(
    scratch: Floats,
    table: Words,
    count: int,
    rule: int,
    decay1: float,
    decay2: float,
    epsilon: float,
    index: int,
    values: Floats,
    width: int,
    ids: Words,
    given: int,
    height: int,
    every_row: int,
    part: int,
    parts: int,
) -> None:
    """Update one part of the rows in `ids`, or of all rows.

    The extra scratch holds a row and two words for each id.
    """
    column, grad = table + index, scratch + BLOCK
    places = as_words(scratch + (MATMUL_SCRATCH + padded(width)))
    first, last = (
        (height * part // parts, height * (part + 1) // parts) if every_row else (0, height)
    )
    taken = 0
    for place in range(given):
        places[taken] = place
        if every_row or parts == 1:
            taken += (first <= ids[place]) & (ids[place] < last)
        else:  # Frequent ids tend to be neighbors, so runs of 16 rows are dealt out by a hash.
            taken += (((ids[place] >> 4) * 40503 & 0xFFFF) * parts >> 16) == part
    order = _sorted(places, places + given, taken, ids, height, as_words(scratch))
    rows_at_once = max(_SMALLEST_SHARE // max(width, 1), 1) if every_row else 1
    place, found = 0, _id_at(ids, order, 0, taken, last)
    row = first if every_row else found
    while row < last:
        stop = min(row + rows_at_once, last)
        clear(grad, (stop - row) * width)
        while found < stop:
            add_to(grad + (found - row) * width, values + order[place] * width, width)
            place += 1
            found = _id_at(ids, order, place, taken, last)
            ahead = _id_at(ids, order, place + _ROWS_AHEAD, taken, row) * width
            for slot in range(_PARAM, _RATE):
                if column[slot * count]:
                    prefetch_row(floats_at(column[slot * count]) + ahead, width)
        _update(column, count, rule, decay1, decay2, epsilon, grad, row * width, stop * width)
        row = stop if every_row else found


@helper
def _sorted(
    order: Words, spare: Words, count: int, ids: Words, height: int, starts: Words
) -> Words:
    """`order` or `spare`, holding the places in `order` by rising id. A stable radix sort."""
    bits = 1
    while (height - 1) >> bits > 0:
        bits += 1
    step = -(-bits // -(-bits // _DIGIT_BITS))
    mask = (1 << step) - 1
    for shift in range(0, bits, step):
        for digit in range(mask + 2):
            starts[digit] = 0
        for place in range(count):
            starts[(ids[order[place]] >> shift & mask) + 1] += 1
        for digit in range(mask):
            starts[digit + 1] += starts[digit]
        for place in range(count):
            digit = ids[order[place]] >> shift & mask
            spare[starts[digit]] = order[place]
            starts[digit] += 1
        order, spare = spare, order
    return order


@helper
def _id_at(ids: Words, order: Words, place: int, count: int, otherwise: int) -> int:
    return ids[order[place]] if place < count else otherwise


@routine
def list_dense(
    scratch: Floats,
    column: Words,
    count: int,
    size: int,
    grad: Floats,
    param: Floats,
    moment1: Floats,
    moment2: Floats,
    rate: Floats,
    power1: Floats,
    power2: Floats,
) -> None:
    """Fill a column of the table, for a recording, which learns the addresses as it runs."""
    column[_SIZE * count], column[_GRAD * count] = size, address_of(grad)
    row = column + _PARAM * count
    for tensor in param, moment1, moment2, rate, power1, power2:
        row[0] = address_of(tensor)
        row = row + count
