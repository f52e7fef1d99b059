"""Batch normalization of pixels `first` to `last`, each a row of `width` channels.

`saved` holds the batch's means and then the reciprocals of its standard deviations.
"""

import math

from refluid.backends.cpu.jit.launch import MATMUL_SCRATCH
from refluid.backends.cpu.jit.toolchain import Floats, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, Vector, full, load, prefetch, store, where
from refluid.backends.cpu.routines.functions import (
    add_to,
    apply_epilogue,
    clear,
    padded,
    relu_gradient,
)

_SUMMED_ROWS = 128  # Sums of sums keep their precision.
_AHEAD = 512  # floats: the processor's own prefetching stops at each page


@helper
def _block_rows(width: int) -> int:
    """How many rows to sum at once, so that they stay in the first-level cache."""
    return max(8, min(128, 4096 // width))


@routine
def moments(scratch: Floats, first: int, last: int, width: int, out: Floats, x: Floats) -> None:
    """The means, then the sums of squared deviations.

    Each block is centred on its own mean and then merged, so a large offset costs no precision.
    """
    clear(out, 2 * width)
    for start in range(first, last, _block_rows(width)):
        rows, before = min(_block_rows(width), last - start), start - first
        share, ahead = rows / (before + rows), x + (start + rows) * width
        for channel in range(0, width, LANES):
            column, lanes = x + (start * width + channel), width - channel
            # Summing distances from the first value makes the mean of a constant exact.
            origin, total, squares = load(column, lanes), full(0.0), full(0.0)
            for row in range(rows):
                total = total + (load(column + row * width, lanes) - origin)
                prefetch(ahead)  # The next block, in the order of memory.
                ahead = ahead + LANES
            center = origin + total / rows
            for row in range(rows):
                deviation = load(column + row * width, lanes) - center
                squares = squares + deviation * deviation
            mean = load(out + channel, lanes)
            shift = center - mean
            squares = squares + shift * (shift * (before * share))
            store(out + channel, mean + shift * share, lanes)
            store(out + (width + channel), load(out + (width + channel), lanes) + squares, lanes)


@routine
def merge(
    scratch: Floats,
    parts: int,
    pixels: int,
    width: int,
    partial: Floats,
    saved: Floats,
    running_mean: Floats,
    running_variance: Floats,
    new_mean: Floats,
    new_variance: Floats,
    momentum: float,
    epsilon: float,
) -> None:
    """Join the moments of even parts of the pixels, and move the running statistics."""
    for channel in range(width):
        mean, squares = 0.0, 0.0
        for part in range(parts):
            before, after = pixels * part // parts, pixels * (part + 1) // parts
            shift, share = partial[2 * part * width + channel] - mean, (after - before) / after
            mean += shift * share
            squares += partial[(2 * part + 1) * width + channel] + shift * shift * before * share
        variance = squares / pixels
        saved[channel], saved[width + channel] = mean, 1 / (variance + epsilon) ** 0.5
        old_mean, old_variance = running_mean[channel], running_variance[channel]
        new_mean[channel] = old_mean + (1 - momentum) * (mean - old_mean)
        new_variance[channel] = old_variance + (1 - momentum) * (variance - old_variance)


@helper
def _affine(
    centered: Vector, saved: Floats, scale: Floats, bias: Floats, width: int, channel: int
) -> Vector:
    """The gradients compute this again, and must round as the forward pass did."""
    lanes = width - channel
    factor = load(saved + (width + channel), lanes) * load(scale + channel, lanes)
    return centered * factor + load(bias + channel, lanes)


@helper
def _before_epilogue(grad: Vector, value: Vector, negative_slope: float, cap: float) -> Vector:
    """`value` is the epilogue's input or its output."""
    if negative_slope:
        grad = where(value > 0.0, grad, grad * negative_slope)
    else:
        grad = relu_gradient(grad, value)
    return where(full(cap) > value, grad, 0.0) if cap < math.inf else grad


@routine
def normalize(
    scratch: Floats,
    first: int,
    last: int,
    width: int,
    x: Floats,
    y: Floats,
    saved: Floats,
    scale: Floats,
    bias: Floats,
    residual: Floats,
    negative_slope: float,
    cap: float,
) -> None:
    for row in range(first, last):
        for channel in range(0, width, LANES):
            at, lanes = row * width + channel, width - channel
            centered = load(x + at, lanes) - load(saved + channel, lanes)
            value = _affine(centered, saved, scale, bias, width, channel)
            prefetch(x + (at + _AHEAD))
            prefetch(y + (at + _AHEAD))
            if residual:
                prefetch(residual + (at + _AHEAD))
                value = value + load(residual + at, lanes)
            store(y + at, apply_epilogue(value, negative_slope, cap), lanes)


@routine
def gradient_sums(
    scratch: Floats,
    first: int,
    last: int,
    width: int,
    out: Floats,
    x: Floats,
    y: Floats,
    grad: Floats,
    inner: Floats,
    saved: Floats,
    scale: Floats,
    bias: Floats,
    negative_slope: float,
    cap: float,
) -> None:
    """The bias's gradient and then the scale's.

    With a `y`, the gradient before the epilogue goes to `inner`. With none, `x` tells its slope.
    """
    totals = scratch + MATMUL_SCRATCH
    clear(out, 2 * width)
    for start in range(first, last, _SUMMED_ROWS):
        clear(totals, 2 * padded(width))
        for row in range(start, min(start + _SUMMED_ROWS, last)):
            for channel in range(0, width, LANES):
                at, lanes = row * width + channel, width - channel
                centered = load(x + at, lanes) - load(saved + channel, lanes)
                passed = load(grad + at, lanes)
                prefetch(x + (at + _AHEAD))
                prefetch(grad + (at + _AHEAD))
                if y:
                    prefetch(y + (at + _AHEAD))
                    prefetch(inner + (at + _AHEAD))
                    passed = _before_epilogue(passed, load(y + at, lanes), negative_slope, cap)
                    store(inner + at, passed, lanes)
                elif negative_slope != 1:
                    value = _affine(centered, saved, scale, bias, width, channel)
                    passed = _before_epilogue(passed, value, negative_slope, cap)
                total, weighted = totals + channel, totals + (padded(width) + channel)
                store(total, load(total, LANES) + passed, LANES)
                store(weighted, load(weighted, LANES) + passed * centered, LANES)
        add_to(out, totals, width)
        add_to(out + width, totals + padded(width), width)
    for channel in range(width):
        out[width + channel] *= saved[width + channel]


@routine
def add_parts(
    scratch: Floats, parts: int, width: int, sums: Floats, bias_grad: Floats, scale_grad: Floats
) -> None:
    """Add up what `gradient_sums` gave for each part of the pixels."""
    clear(bias_grad, width)
    clear(scale_grad, width)
    for part in range(parts):
        add_to(bias_grad, sums + 2 * part * width, width)
        add_to(scale_grad, sums + (2 * part + 1) * width, width)


@routine
def input_gradient(
    scratch: Floats,
    first: int,
    last: int,
    width: int,
    x: Floats,
    grad: Floats,
    x_grad: Floats,
    saved: Floats,
    scale: Floats,
    bias: Floats,
    parts: int,
    sums: Floats,
    pixels: int,
    negative_slope: float,
    cap: float,
) -> None:
    factors = scratch + MATMUL_SCRATCH
    offsets, tilts = factors + width, factors + 2 * width
    add_parts(scratch, parts, width, sums, offsets, tilts)
    for channel in range(width):
        factors[channel] = scale[channel] * saved[width + channel]
        offsets[channel] /= pixels
        tilts[channel] *= saved[width + channel] / pixels
    for row in range(first, last):
        for channel in range(0, width, LANES):
            at, lanes = row * width + channel, width - channel
            centered = load(x + at, lanes) - load(saved + channel, lanes)
            common = centered * load(tilts + channel, lanes) + load(offsets + channel, lanes)
            passed = load(grad + at, lanes)
            prefetch(x + (at + _AHEAD))
            prefetch(grad + (at + _AHEAD))
            prefetch(x_grad + (at + _AHEAD))
            if negative_slope != 1:
                value = _affine(centered, saved, scale, bias, width, channel)
                passed = _before_epilogue(passed, value, negative_slope, cap)
            store(x_grad + at, (passed - common) * load(factors + channel, lanes), lanes)
