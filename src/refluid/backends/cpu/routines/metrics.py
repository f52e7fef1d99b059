"""The best guesses of each row, and how often they hold the label."""

from refluid.backends.cpu.jit.toolchain import Floats, Words, routine


@routine
def top_k(
    scratch: Floats,
    top: int,
    end: int,
    x: Floats,
    width: int,
    k: int,
    values: Floats,
    indices: Words,
) -> None:
    """By insertion. The first of equal values comes first, and NaN is the greatest."""
    for row in range(top, end):
        best, places = values + row * k, indices + row * k
        for j in range(width):
            value, place = x[row * width + j], min(j, k)
            while place and not (value <= best[place - 1] or best[place - 1] != best[place - 1]):
                if place < k:
                    best[place], places[place] = best[place - 1], places[place - 1]
                place -= 1
            if place < k:
                best[place], places[place] = value, j


@routine
def accuracy(
    scratch: Floats,
    indices: Words,
    labels: Words,
    rows: int,
    k: int,
    fraction: Floats,
    correct: Words,
    total: Words,
) -> None:
    hits = 0
    for row in range(rows):
        is_hit = False
        for j in range(k):
            is_hit |= indices[row * k + j] == labels[row]
        hits += is_hit
    fraction[0], correct[0], total[0] = hits / rows, hits, rows
