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
    arrivals: Floats,
    path: Words,
) -> None:
    """Keep only each tag's best arrival on the way forward, and find its move on the way back."""
    moves, scores = transition + 2 * tags, scratch + MATMUL_SCRATCH
    for sequence in range(first, last):
        start, end = offsets[sequence], offsets[sequence + 1]
        for row in range(start, end):
            arrival = arrivals + row * tags
            if row == start:
                copy(arrival, transition, tags)
            else:
                for j in range(0, tags, 4 * LANES):
                    _best_arrivals(arrival + j, scores, moves + j, tags, tags - j)
            copy(scores, arrival, tags)
            add_to(scores, emission + row * tags, tags)
        if end == start:
            continue
        tag = 0
        for i in range(1, tags):
            if scores[i] + transition[tags + i] > scores[tag] + transition[tags + tag]:
                tag = i
        path[end - 1] = tag
        for row in range(end - 2, start - 1, -1):
            best, leaving, at, tag = arrivals[(row + 1) * tags + tag], moves + tag, row * tags, 0
            for i in range(tags):
                if (arrivals[at + i] + emission[at + i]) + leaving[i * tags] == best:
                    tag = i
                    break
            path[row] = tag


@helper
def _best_arrivals(out: Floats, scores: Floats, moves: Floats, tags: int, n: int) -> None:
    """Four vectors at a time, as each comparison must wait for the one before it."""
    a = b = c = d = full(-math.inf)
    for i in range(tags):
        line, score = moves + i * tags, full(scores[i])
        a = _larger(load(line, n) + score, a)
        b = _larger(load(line + LANES, n - LANES) + score, b)
        c = _larger(load(line + 2 * LANES, n - 2 * LANES) + score, c)
        d = _larger(load(line + 3 * LANES, n - 3 * LANES) + score, d)
    store(out, a, n)
    store(out + LANES, b, n - LANES)
    store(out + 2 * LANES, c, n - 2 * LANES)
    store(out + 3 * LANES, d, n - 3 * LANES)


@helper
def _larger(x: Vector, y: Vector) -> Vector:
    return where(x > y, x, y)
