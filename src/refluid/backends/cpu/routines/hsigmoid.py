"""The hierarchical sigmoid's loss and gradient, for the rows from `first` to `last`."""

import math

from refluid.backends.cpu.jit.toolchain import Floats, Words, routine
from refluid.backends.cpu.jit.vectors import LANES, full, lane_sum, load, prefetch, store
from refluid.backends.cpu.routines.functions import clear


@routine
def find_scores(
    scratch: Floats,
    first: int,
    last: int,
    steps: int,
    width: int,
    x: Floats,
    weight: Floats,
    ids: Words,
    scores: Floats,
    bias: Floats,
    height: int,
    classes: int,
    nodes: Words,
    branches: Words,
    limit: float,
    refused: Words,
) -> None:
    """List each step as twice its node plus its branch, or -1 past the end, and find its score.

    Without `branches` the tree is complete, and `nodes` holds the labels.
    """
    for row in range(first, last):
        start, ended = row * steps, False
        if not branches and not 0 <= nodes[row] < classes:
            refused[0] = 1
            return
        for at in range(start, start + steps):
            if branches:
                node, branch = nodes[at], int(branches[at] != 0)
            else:
                child = (nodes[row] + classes) >> (at - start)
                node, branch = (child >> 1) - 1, child & 1
            ended = ended or node < 0
            if not ended and node >= height:
                refused[0] = 1
                return
            ids[at] = -1 if ended else 2 * node + branch
            for j in range(0, 0 if ended else width, LANES):
                prefetch(weight + (node * width + j))
        for at in range(start, start + steps):
            node, score = ids[at] >> 1, 0.0
            if node >= 0:
                sums, left, right = full(0.0), x + row * width, weight + node * width
                for j in range(0, width, LANES):
                    sums = sums + load(left + j, width - j) * load(right + j, width - j)
                score = lane_sum(sums) + (bias[node] if bias else 0.0)
            scores[at] = limit if score > limit else -limit if score < -limit else score


@routine
def loss(
    scratch: Floats, first: int, last: int, steps: int, ids: Words, scores: Floats, out: Floats
) -> None:
    for row in range(first, last):
        total = 0.0
        for at in range(row * steps, (row + 1) * steps):
            against = -scores[at] if ids[at] & 1 else scores[at]
            total += math.log1p(math.exp(against))
        out[row] = total


@routine
def gradient(
    scratch: Floats,
    first: int,
    last: int,
    steps: int,
    width: int,
    x: Floats,
    weight: Floats,
    ids: Words,
    scores: Floats,
    grad: Floats,
    for_x: Floats,
    for_nodes: Floats,
) -> None:
    """Turn the steps into their nodes, and the scores into their gradients.

    Past its end, a path repeats its first node with a gradient of zeros.
    """
    for row in range(first, last):
        start, own, total = row * steps, x + row * width, for_x + row * width
        clear(total, width)
        for at in range(start, start + steps):
            node, out = ids[at] >> 1, for_nodes + at * width
            if node < 0:
                ids[at], scores[at] = max(ids[start], 0), 0.0
                clear(out, width)
                continue
            scores[at] = grad[row] * (1 / (1 + math.exp(-scores[at])) - (ids[at] & 1))
            ids[at], factor, vector = node, full(scores[at]), weight + node * width
            for j in range(0, width, LANES):
                left = width - j
                store(total + j, load(total + j, left) + factor * load(vector + j, left), left)
                store(out + j, factor * load(own + j, left), left)
