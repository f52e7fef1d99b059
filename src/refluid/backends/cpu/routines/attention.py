"""Attention over sequences `first` to `last`: scores, their softmax, and weighted sums."""

import math

from refluid.backends.cpu.jit.toolchain import Floats, Words, routine
from refluid.backends.cpu.jit.vectors import LANES, full, lane_sum, load, store
from refluid.backends.cpu.routines.functions import tanh


@routine
def scores(
    scratch: Floats,
    offsets: Words,
    first: int,
    last: int,
    width: int,
    keys: Floats,
    queries: Floats,
    vector: Floats,
    out: Floats,
) -> None:
    for sequence in range(first, last):
        query = queries + sequence * width
        for row in range(offsets[sequence], offsets[sequence + 1]):
            key, total = keys + row * width, full(0.0)
            for j in range(0, width, LANES):
                n = width - j
                total = total + tanh(load(key + j, n) + load(query + j, n)) * load(vector + j, n)
            out[row] = lane_sum(total)


@routine
def scores_gradient(
    scratch: Floats,
    offsets: Words,
    first: int,
    last: int,
    width: int,
    keys: Floats,
    queries: Floats,
    vector: Floats,
    grad: Floats,
    d_keys: Floats,
    d_queries: Floats,
    d_vectors: Floats,
) -> None:
    """`d_queries` and `d_vectors` have a row for each sequence, and start as zeros."""
    for sequence in range(first, last):
        for row in range(offsets[sequence], offsets[sequence + 1]):
            for j in range(0, width, LANES):
                n, own, at = width - j, sequence * width + j, row * width + j
                match = tanh(load(keys + at, n) + load(queries + own, n))
                derivative = load(vector + j, n) * (1.0 - match * match) * grad[row]
                store(d_keys + at, derivative, n)
                store(d_queries + own, load(d_queries + own, n) + derivative, n)
                store(d_vectors + own, load(d_vectors + own, n) + match * grad[row], n)


@routine
def softmax(
    scratch: Floats, offsets: Words, first: int, last: int, width: int, x: Floats, out: Floats
) -> None:
    for sequence in range(first, last):
        start, end = offsets[sequence], offsets[sequence + 1]
        peak, total = -math.inf, 0.0
        for row in range(start, end):
            peak = max(peak, x[row])
        for row in range(start, end):
            out[row] = math.exp(x[row] - peak)
            total += out[row]
        for row in range(start, end):
            out[row] /= total


@routine
def softmax_gradient(
    scratch: Floats,
    offsets: Words,
    first: int,
    last: int,
    width: int,
    probs: Floats,
    grad: Floats,
    out: Floats,
) -> None:
    for sequence in range(first, last):
        start, end, mean = offsets[sequence], offsets[sequence + 1], 0.0
        for row in range(start, end):
            mean += probs[row] * grad[row]
        for row in range(start, end):
            out[row] = probs[row] * (grad[row] - mean)


@routine
def sums(
    scratch: Floats,
    offsets: Words,
    first: int,
    last: int,
    width: int,
    rows: Floats,
    weights: Floats,
    out: Floats,
) -> None:
    """`out` starts as zeros."""
    for sequence in range(first, last):
        for row in range(offsets[sequence], offsets[sequence + 1]):
            for j in range(0, width, LANES):
                n, total = width - j, out + (sequence * width + j)
                store(total, load(total, n) + load(rows + (row * width + j), n) * weights[row], n)


@routine
def sums_gradient(
    scratch: Floats,
    offsets: Words,
    first: int,
    last: int,
    width: int,
    rows: Floats,
    weights: Floats,
    grad: Floats,
    d_rows: Floats,
    d_weights: Floats,
) -> None:
    for sequence in range(first, last):
        for row in range(offsets[sequence], offsets[sequence + 1]):
            total = full(0.0)
            for j in range(0, width, LANES):
                n, at = width - j, row * width + j
                derivative = load(grad + (sequence * width + j), n)
                store(d_rows + at, derivative * weights[row], n)
                total = total + derivative * load(rows + at, n)
            d_weights[row] = lane_sum(total)
