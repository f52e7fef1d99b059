"""The cross entropy of a softmax or of probabilities, for the rows from `first` to `last`."""

import math

from refluid.backends.cpu.jit.toolchain import Floats, Words, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, full, lane_sum, load, store, where
from refluid.backends.cpu.routines.functions import SMALLEST_NORMAL, clear, exp


@helper
def _peak(scratch: Floats, row: Floats, width: int) -> float:
    whole, peaks = width - width % LANES, full(row[0])
    for j in range(0, whole, LANES):
        values = load(row + j, LANES)
        peaks = where(values > peaks, values, peaks)
    store(scratch, peaks, LANES)
    peak = row[0]
    for j in range(LANES):
        peak = max(peak, scratch[j])
    for j in range(whole, width):
        peak = max(peak, row[j])
    return peak


@helper
def _is_refused(label: int, width: int, ignored: int, refused: Words) -> bool:
    outside = label != ignored and (label < 0 or label >= width)
    if outside:
        refused[0] = 1
    return outside


@routine
def loss(
    scratch: Floats,
    first: int,
    last: int,
    width: int,
    logits: Floats,
    labels: Words,
    ignored: int,
    refused: Words,
    widest_gap: float,
    out: Floats,
) -> None:
    whole = width - width % LANES
    for index in range(first, last):
        row, label, sums = logits + index * width, labels[index], full(0.0)
        if _is_refused(label, width, ignored, refused):
            return
        peak = _peak(scratch, row, width)
        for j in range(0, whole, LANES):
            sums = sums + exp(load(row + j, LANES) - peak)
        store(scratch, exp(load(row + whole, width - whole) - peak), LANES)
        total = lane_sum(sums + load(scratch, width - whole))
        out[index] = 0 if label == ignored else min(peak - row[label], widest_gap) + math.log(total)


@routine
def gradient(
    scratch: Floats,
    first: int,
    last: int,
    width: int,
    logits: Floats,
    labels: Words,
    ignored: int,
    refused: Words,
    weights: Floats,
    out: Floats,
) -> None:
    for index in range(first, last):
        row, derivatives, label = logits + index * width, out + index * width, labels[index]
        if _is_refused(label, width, ignored, refused):
            return
        peak, sums = _peak(scratch, row, width), full(0.0)
        for j in range(0, width, LANES):
            store(derivatives + j, exp(load(row + j, width - j) - peak), width - j)
            sums = sums + load(derivatives + j, width - j)
        weight = 0.0 if label == ignored else weights[index]
        scale = weight / lane_sum(sums)
        for j in range(0, width, LANES):
            store(derivatives + j, load(derivatives + j, width - j) * scale, width - j)
        if label != ignored:
            derivatives[label] -= weight


@routine
def picked_loss(
    scratch: Floats,
    first: int,
    last: int,
    width: int,
    probs: Floats,
    labels: Words,
    ignored: int,
    refused: Words,
    out: Floats,
) -> None:
    for index in range(first, last):
        label = labels[index]
        if _is_refused(label, width, ignored, refused):
            return
        chance = 1.0 if label == ignored else probs[index * width + label]
        if chance < SMALLEST_NORMAL:  # Routines take a denormal for zero, and the reference not.
            refused[0] = 1
            return
        out[index] = 0.0 - math.log(chance)


@routine
def picked_gradient(
    scratch: Floats,
    first: int,
    last: int,
    width: int,
    probs: Floats,
    labels: Words,
    ignored: int,
    refused: Words,
    weights: Floats,
    out: Floats,
) -> None:
    for index in range(first, last):
        label = labels[index]
        if _is_refused(label, width, ignored, refused):
            return
        clear(out + index * width, width)
        if label != ignored:
            out[index * width + label] = -weights[index] / probs[index * width + label]
