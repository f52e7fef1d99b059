"""Attention over sequences `first` to `last`: scores, their softmax, and weighted sums."""

import math

from refluid.backends.cpu.jit.toolchain import Floats, Words, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, address_of, full, lane_sum, load, store
from refluid.backends.cpu.routines.functions import clear, dot, tanh


@helper
def _score(key: Floats, query: Floats, vector: Floats, width: int) -> float:
    total = full(0.0)
    for j in range(0, width, LANES):
        n = width - j
        total = total + tanh(load(key + j, n) + load(query + j, n)) * load(vector + j, n)
    return lane_sum(total)


@helper
def _softmax(x: Floats, out: Floats, count: int) -> None:
    peak, total = -math.inf, 0.0
    for row in range(count):
        peak = max(peak, x[row])
    for row in range(count):
        out[row] = math.exp(x[row] - peak)
        total += out[row]
    for row in range(count):
        out[row] /= total


@helper
def _softmax_gradient(probs: Floats, grad: Floats, out: Floats, count: int) -> None:
    mean = dot(probs, grad, count)
    for j in range(0, count, LANES):
        n = count - j
        store(out + j, load(probs + j, n) * (load(grad + j, n) - mean), n)


@helper
def _add_scaled(target: Floats, source: Floats, factor: float, width: int) -> None:
    for j in range(0, width, LANES):
        n = width - j
        store(target + j, load(target + j, n) + load(source + j, n) * factor, n)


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
            out[row] = _score(keys + row * width, query, vector, width)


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
        start = offsets[sequence]
        _softmax(x + start, out + start, offsets[sequence + 1] - start)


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
        at = offsets[sequence]
        _softmax_gradient(probs + at, grad + at, out + at, offsets[sequence + 1] - at)


@routine
def row_softmax_gradient(
    scratch: Floats, first: int, last: int, width: int, grad: Floats, probs: Floats, out: Floats
) -> None:
    for at in range(first * width, last * width, width):
        _softmax_gradient(probs + at, grad + at, out + at, width)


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
            _add_scaled(out + sequence * width, rows + row * width, weights[row], width)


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


@helper
def _weights(
    out: Floats, count: int, width: int, query: Floats, keys: Floats, vector: Floats, bias: Floats
) -> None:
    shift = bias[0] if address_of(bias) else 0.0
    for key in range(count):
        out[key] = _score(keys + key * width, query, vector, width) + shift
    _softmax(out, out, count)


@routine
def attend(
    scratch: Floats,
    first: int,
    last: int,
    width: int,
    value_width: int,
    queries: Floats,
    spans: Words,
    keys: Floats,
    values: Floats,
    vector: Floats,
    bias: Floats,
    out: Floats,
) -> None:
    """For rows `first` to `last`, whose spans fit in the scratch."""
    for row in range(first, last):
        start, count = spans[2 * row], spans[2 * row + 1] - spans[2 * row]
        _weights(scratch, count, width, queries + row * width, keys + start * width, vector, bias)
        total = out + row * value_width
        clear(total, value_width)
        for key in range(count):
            _add_scaled(total, values + (start + key) * value_width, scratch[key], value_width)


@routine
def attend_gradient(
    scratch: Floats,
    first: int,
    last: int,
    low: int,
    high: int,
    width: int,
    value_width: int,
    grad: Floats,
    queries: Floats,
    spans: Words,
    keys: Floats,
    values: Floats,
    vector: Floats,
    bias: Floats,
    d_queries: Floats,
    d_keys: Floats,
    d_values: Floats,
    d_vector: Floats,
) -> None:
    """For the rows whose spans start from `low` to `high`. The scratch holds two spans.

    It writes `d_queries`, or if that is null adds to the other gradients.
    """
    for row in range(first, last):
        start, count = spans[2 * row], spans[2 * row + 1] - spans[2 * row]
        if not low <= start < high:
            continue
        query, own, d_weights = queries + row * width, grad + row * value_width, scratch + count
        _weights(scratch, count, width, query, keys + start * width, vector, bias)
        for key in range(count):
            d_weights[key] = dot(own, values + (start + key) * value_width, value_width)
        _softmax_gradient(scratch, d_weights, d_weights, count)
        if address_of(d_queries):
            clear(d_queries + row * width, width)
        for key in range(count):
            at, d_score = (start + key) * width, full(d_weights[key])
            target = d_queries + row * width if address_of(d_queries) else d_keys + at
            for j in range(0, width, LANES):
                n = width - j
                match = tanh(load(keys + (at + j), n) + load(query + j, n))
                derivative = load(vector + j, n) * (1.0 - match * match) * d_score
                store(target + j, load(target + j, n) + derivative, n)
                if address_of(d_vector):
                    store(d_vector + j, load(d_vector + j, n) + match * d_score, n)
            if address_of(d_values):
                _add_scaled(d_values + (start + key) * value_width, own, scratch[key], value_width)
