"""The area under the ROC curve."""

import numpy as np

from refluid.backends.cpu.jit.toolchain import Doubles, Floats, Words, helper, routine
from refluid.backends.cpu.jit.vectors import as_words


@helper
def _update_histogram(
    history: Words, buckets: int, steps: int, places: Words, labels: Words, count: int, sign: int
) -> Words:
    """Count the rows whose label has this sign, and give the window's total."""
    total, latest = history + steps * buckets, history
    if steps:
        latest = history + total[buckets] % steps * buckets
        total[buckets] += 1
        for j in range(buckets):
            total[j] -= latest[j]
            latest[j] = 0
    for row in range(count):
        if min(labels[row], 1) == sign:
            total[places[row]] += 1
            if steps:
                latest[places[row]] += 1
    return total


@routine
def auc(
    scratch: Floats,
    scores: Floats,
    stride: int,
    labels: Words,
    count: int,
    positives: Words,
    negatives: Words,
    buckets: int,
    steps: int,
    out: Doubles,
) -> None:
    """A score outside 0 to 1 changes nothing. The scratch holds a word for each row."""
    places = as_words(scratch)
    for row in range(count):
        if not 0 <= scores[row * stride] <= 1:
            return
        scaled = np.float32(scores[row * stride] * np.float32(buckets - 1))
        places[row] = min(int(scaled), buckets - 1)
    hits = _update_histogram(positives, buckets, steps, places, labels, count, 1)
    misses = _update_histogram(negatives, buckets, steps, places, labels, count, 0)
    area, all_hits, beaten = 0.0, 0, 0
    for j in range(buckets):
        area += hits[j] * (beaten + misses[j] / 2)
        all_hits, beaten = all_hits + hits[j], beaten + misses[j]
    out[0] = area / max(float(all_hits) * beaten, 1.0)
