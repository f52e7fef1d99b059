"""Optimizer steps. `refluid.ops.optimizers.foreach` has the same formulas in torch calls.

The routines read a table with a column for each of `count` parameters. Its rows hold sizes (-1 for
a sparse gradient), room for the corrected rates, and addresses, which are null where unused.
"""

import math

from refluid.backends.cpu.jit.launch import MATMUL_SCRATCH
from refluid.backends.cpu.jit.toolchain import Floats, Words, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, as_floats, floats_at, load, sqrt, store
from refluid.backends.cpu.routines.functions import add_to, clear, padded

_SGD, _MOMENTUM, _NESTEROV, _ADAGRAD, _ADAM = range(5)  # as in `Formula`
_SIZE, _GRAD, _STEP, _PARAM, _MOMENT1, _MOMENT2, _RATE, _POWER1, _POWER2 = range(9)
_SMALLEST_SHARE = 1024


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
    order: Words,
    given: int,
    first: int,
    last: int,
    every_row: int,
) -> None:
    """Update the rows from `first` to `last`: those in `ids`, or all. `order` sorts the ids."""
    grad = scratch + MATMUL_SCRATCH
    place = 0
    while _id_at(ids, order, place, given, last) < first:
        place += 1
    row = first if every_row else _id_at(ids, order, place, given, last)
    while row < last:
        clear(grad, width)
        while _id_at(ids, order, place, given, last) == row:
            add_to(grad, values + order[place] * width, width)
            place += 1
        start, end = row * width, (row + 1) * width
        _update(table + index, count, rule, decay1, decay2, epsilon, grad, start, end)
        row = row + 1 if every_row else _id_at(ids, order, place, given, last)


@helper
def _id_at(ids: Words, order: Words, place: int, count: int, otherwise: int) -> int:
    return ids[order[place]] if place < count else otherwise
