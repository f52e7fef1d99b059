"""Optimizer steps. `refluid.kernels.updates` has the same formulas in torch calls."""

from refluid.kernels.launch import PRODUCT_SCRATCH
from refluid.kernels.native.functions import add_to, clear
from refluid.kernels.native.toolchain import Floats, Words, helper, routine
from refluid.kernels.native.vectors import LANES, load, sqrt, store

_SGD, _MOMENTUM, _NESTEROV, _ADAGRAD, _ADAM = range(5)


@routine
def dense(
    scratch: Floats,
    rule: int,
    rate: float,
    decay1: float,
    decay2: float,
    epsilon: float,
    param: Floats,
    moment1: Floats,
    moment2: Floats,
    grad: Floats,
    start: int,
    end: int,
) -> None:
    """Update the values from `start` to `end`. `grad` holds the gradient of just those."""
    gain1, gain2 = 1 - decay1, 1 - decay2
    for j in range(start, end, LANES):
        n = end - j
        step = slope = load(grad + (j - start), n)
        if rule == _ADAM:
            mean = decay1 * load(moment1 + j, n) + gain1 * slope
            square = decay2 * load(moment2 + j, n) + gain2 * slope * slope
            store(moment1 + j, mean, n)
            store(moment2 + j, square, n)
            step = mean / (sqrt(square) + epsilon)
        elif rule == _ADAGRAD:
            square = load(moment1 + j, n) + slope * slope
            store(moment1 + j, square, n)
            step = slope / (sqrt(square) + epsilon)
        elif rule != _SGD:
            velocity = decay1 * load(moment1 + j, n) + slope
            store(moment1 + j, velocity, n)
            step = slope + decay1 * velocity if rule == _NESTEROV else velocity
        store(param + j, load(param + j, n) - rate * step, n)


@routine
def sparse(
    scratch: Floats,
    rule: int,
    rate: float,
    decay1: float,
    decay2: float,
    epsilon: float,
    param: Floats,
    moment1: Floats,
    moment2: Floats,
    values: Floats,
    width: int,
    ids: Words,
    order: Words,
    count: int,
    first: int,
    last: int,
    every_row: int,
) -> None:
    """Update the rows from `first` to `last`: those in `ids`, or all. `order` sorts the ids."""
    grad = scratch + PRODUCT_SCRATCH
    place = 0
    while _id_at(ids, order, place, count, last) < first:
        place += 1
    row = first if every_row else _id_at(ids, order, place, count, last)
    while row < last:
        clear(grad, width)
        while _id_at(ids, order, place, count, last) == row:
            add_to(grad, values + order[place] * width, width)
            place += 1
        start, end = row * width, (row + 1) * width
        dense(
            scratch, rule, rate, decay1, decay2, epsilon, param, moment1, moment2, grad, start, end
        )
        row = row + 1 if every_row else _id_at(ids, order, place, count, last)


@helper
def _id_at(ids: Words, order: Words, place: int, count: int, otherwise: int) -> int:
    return ids[order[place]] if place < count else otherwise


@routine
def scale(scratch: Floats, value: Floats, factor: float) -> None:
    store(value, load(value, 1) * factor, 1)
