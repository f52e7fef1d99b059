"""Conditional random fields, over sequences `first` to `last`.

The cost works on probabilities that are scaled to a sum of 1 at each row. `odds` is
`exp(transition - shift)` and then the shift. `panels` holds its moves: packed, and transposed for
the gradient.
"""

import math

from refluid.backends.cpu.jit.launch import MATMUL_SCRATCH
from refluid.backends.cpu.jit.toolchain import Floats, Words, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, Vector, full, lane_sum, load, null, store, where
from refluid.backends.cpu.routines.functions import add_to, clear, copy, exp
from refluid.backends.cpu.routines.matmul import apply_weight, multiply

# While no two transitions differ by more than this, a path that underflows float32 can never
# matter again. Otherwise the reference adds logarithms.
_WIDEST_SPREAD = 32.0


@helper
def _multiply(out: Floats, a: Floats, b: Floats, factor: float, tags: int) -> float:
    """`out = a * b * factor`, and its sum."""
    total = full(0.0)
    for j in range(0, tags, LANES):
        product = load(a + j, tags - j) * load(b + j, tags - j) * factor
        store(out + j, product, tags - j)
        total = total + product
    return lane_sum(total)


@helper
def _scale(values: Floats, factor: float, tags: int) -> None:
    for j in range(0, tags, LANES):
        store(values + j, load(values + j, tags - j) * factor, tags - j)


@routine
def find_odds(scratch: Floats, tags: int, transition: Floats, odds: Floats, refused: Words) -> None:
    count = (tags + 2) * tags
    low = high = transition[0]
    is_number = True
    for j in range(count):
        value = transition[j]
        low, high, is_number = min(low, value), max(high, value), is_number & (value == value)
    if not (is_number and high - low <= _WIDEST_SPREAD):
        refused[0] = 1
    for j in range(0, count, LANES):
        store(odds + j, exp(load(transition + j, count - j) - high), count - j)
    odds[count] = high


@routine
def cost(
    scratch: Floats,
    offsets: Words,
    first: int,
    last: int,
    tags: int,
    labels: Words,
    odds: Floats,
    alphas: Floats,
    chances: Floats,
    panels: Floats,
    emission: Floats,
    transition: Floats,
    costs: Floats,
) -> None:
    """Fill `costs`, and for the gradient `alphas` and the scaled `chances` of each emission."""
    arriving, shift = scratch + MATMUL_SCRATCH, 1.0 * odds[(tags + 2) * tags]
    for sequence in range(first, last):
        start, end = offsets[sequence], offsets[sequence + 1]
        total, came_from = 0.0, 0
        for row in range(start, end):
            scores, alpha, chance = emission + row * tags, alphas + row * tags, chances + row * tags
            peak = scores[0]
            for j in range(tags):
                peak = scores[j] if scores[j] > peak else peak
            for j in range(0, tags, LANES):
                store(chance + j, exp(load(scores + j, tags - j) - peak), tags - j)
            if row > start:
                apply_weight(scratch, arriving, alpha + -tags, 0, panels, null(), 0, 1, tags, tags)
            mass = _multiply(alpha, arriving if row > start else odds, chance, 1.0, tags)
            _scale(alpha, 1 / mass, tags)
            _scale(chance, 1 / mass, tags)
            label = labels[row]
            total += math.log(mass) + (peak - scores[label])
            total += shift - transition[came_from * tags + label]
            came_from = label + 2
        if end > start:
            mass = _multiply(arriving, alphas + (end - 1) * tags, odds + tags, 1.0, tags)
            total += math.log(mass) + (shift - transition[tags + labels[end - 1]])
        costs[sequence] = total


@routine
def gradient(
    scratch: Floats,
    offsets: Words,
    first: int,
    last: int,
    tags: int,
    labels: Words,
    odds: Floats,
    alphas: Floats,
    chances: Floats,
    panels: Floats,
    d_costs: Floats,
    d_emission: Floats,
    onward: Floats,
    d_transition: Floats,
) -> None:
    """Fill `d_emission` and `d_transition`. The extra scratch holds `tags` rows.

    The expected counts of the moves are `odds * (alphas.T @ onward)`.
    """
    beta = scratch + MATMUL_SCRATCH
    clear(d_transition, (tags + 2) * tags)
    for sequence in range(first, last):
        start, end, weight = offsets[sequence], offsets[sequence + 1], d_costs[sequence]
        for row in range(end - 1, start - 1, -1):
            alpha, out, ahead = alphas + row * tags, d_emission + row * tags, onward + row * tags
            if row == end - 1:
                copy(beta, odds + tags, tags)
                clear(ahead, tags)
            else:
                _multiply(ahead, chances + (row + 1) * tags, beta, 1.0, tags)
                apply_weight(scratch, beta, ahead, 0, panels, null(), 0, 1, tags, tags)
                d_transition[(labels[row] + 2) * tags + labels[row + 1]] -= weight
            # The marginals sum to 1: dividing by their sum keeps rounding from building up.
            rescale = 1 / _multiply(out, alpha, beta, 1.0, tags)
            _scale(beta, rescale, tags)
            _scale(out, rescale * weight, tags)
            _scale(ahead, rescale * weight, tags)
            out[labels[row]] -= weight
        if end > start:
            add_to(d_transition, d_emission + start * tags, tags)
            add_to(d_transition + tags, d_emission + (end - 1) * tags, tags)
    counts, top, rows = beta, offsets[first] * tags, offsets[last] - offsets[first]
    if rows:
        left, right = alphas + top, onward + top
        multiply(
            scratch, counts, tags, left, 1, tags, right, tags, 1, null(), 0, tags, rows, tags, 0
        )
        _multiply(counts, counts, odds + 2 * tags, 1.0, tags * tags)
        add_to(d_transition + 2 * tags, counts, tags * tags)


@routine
def viterbi(
    scratch: Floats,
    offsets: Words,
    first: int,
    last: int,
    tags: int,
    emission: Floats,
    transition: Floats,
    scores: Floats,
    path: Words,
) -> None:
    """Keep only the best scores on the way forward, and find each best move on the way back."""
    moves = transition + 2 * tags
    for sequence in range(first, last):
        start, end = offsets[sequence], offsets[sequence + 1]
        for row in range(start, end):
            for j in range(0, tags, LANES):
                n = tags - j
                best = load(transition + j, n)
                if row > start:
                    best = _best_arrival(scores + (row - 1) * tags, moves + j, tags, n)
                store(scores + (row * tags + j), best + load(emission + (row * tags + j), n), n)
        leaving, stride = transition + tags, 1
        for row in range(end - 1, start - 1, -1):
            tag, top = 0, scores[row * tags] + leaving[0]
            for i in range(1, tags):
                score = scores[row * tags + i] + leaving[i * stride]
                if score > top:
                    tag, top = i, score
            path[row] = tag
            leaving, stride = moves + tag, tags


@helper
def _best_arrival(scores: Floats, moves: Floats, tags: int, n: int) -> Vector:
    # Two running maxima, as each comparison must wait for the one before it.
    even = odd = load(moves + (tags - 1) * tags, n) + scores[tags - 1]
    for i in range(0, tags - 1, 2):
        a = load(moves + i * tags, n) + scores[i]
        b = load(moves + (i + 1) * tags, n) + scores[i + 1]
        even, odd = where(a > even, a, even), where(b > odd, b, odd)
    return where(even > odd, even, odd)
