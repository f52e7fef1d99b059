"""Batch normalization of pixels `first` to `last`, each a row of `width` channels.

`saved` holds the batch's means and then the reciprocals of its standard deviations.
"""

import math

from refluid.backends.cpu.jit.launch import MATMUL_SCRATCH
from refluid.backends.cpu.jit.toolchain import Floats, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, full, load, store, where
from refluid.backends.cpu.routines.functions import apply_epilogue, relu_gradient


@helper
def _block_rows(width: int) -> int:
    """How many rows to sum at once, so that they stay in the first-level cache."""
    return max(8, min(128, 4096 // width))


@routine
def moments(scratch: Floats, first: int, last: int, width: int, out: Floats, x: Floats) -> None:
    """The means, then the sums of squared deviations, into an `out` of zeros.

    Each block is centred on its own mean and then merged, so a large offset costs no precision.
    """
    for start in range(first, last, _block_rows(width)):
        rows, before = min(_block_rows(width), last - start), start - first
        share = rows / (before + rows)
        for channel in range(0, width, LANES):
            column, lanes = x + (start * width + channel), width - channel
            # Summing distances from the first value makes the mean of a constant exact.
            origin, total, squares = load(column, lanes), full(0.0), full(0.0)
            for row in range(rows):
                total = total + (load(column + row * width, lanes) - origin)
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
        running_mean[channel] += (1 - momentum) * (mean - running_mean[channel])
        running_variance[channel] += (1 - momentum) * (variance - running_variance[channel])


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
            factor = load(saved + (width + channel), lanes) * load(scale + channel, lanes)
            centered = load(x + at, lanes) - load(saved + channel, lanes)
            value = centered * factor + load(bias + channel, lanes)
            if residual:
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
    negative_slope: float,
    cap: float,
) -> None:
    """Add the bias's gradient and then the scale's to `out`.

    If there is a epilogue, and so a `y`, the gradient before it goes to `inner`.
    """
    for start in range(first, last, _block_rows(width)):
        for channel in range(0, width, LANES):
            lanes = width - channel
            mean, total, weighted = load(saved + channel, lanes), full(0.0), full(0.0)
            for row in range(start, min(start + _block_rows(width), last)):
                at = row * width + channel
                passed = load(grad + at, lanes)
                if y:
                    value = load(y + at, lanes)
                    if negative_slope:
                        passed = where(value > 0.0, passed, passed * negative_slope)
                    else:
                        passed = relu_gradient(passed, value)
                    if cap < math.inf:
                        passed = where(full(cap) > value, passed, 0.0)
                    store(inner + at, passed, lanes)
                total = total + passed
                weighted = weighted + passed * (load(x + at, lanes) - mean)
            weighted = weighted * load(saved + (width + channel), lanes)
            store(out + channel, load(out + channel, lanes) + total, lanes)
            store(out + (width + channel), load(out + (width + channel), lanes) + weighted, lanes)


@routine
def input_gradient(
    scratch: Floats,
    first: int,
    last: int,
    width: int,
    x: Floats,
    inner: Floats,
    x_grad: Floats,
    saved: Floats,
    scale: Floats,
    sums: Floats,
    pixels: int,
) -> None:
    """`inner` may be `x_grad` itself."""
    factors = scratch + MATMUL_SCRATCH
    offsets, tilts = factors + width, factors + 2 * width
    for channel in range(width):
        factors[channel] = scale[channel] * saved[width + channel]
        offsets[channel] = sums[channel] / pixels
        tilts[channel] = sums[width + channel] * saved[width + channel] / pixels
    for row in range(first, last):
        for channel in range(0, width, LANES):
            at, lanes = row * width + channel, width - channel
            centered = load(x + at, lanes) - load(saved + channel, lanes)
            common = centered * load(tilts + channel, lanes) + load(offsets + channel, lanes)
            value = (load(inner + at, lanes) - common) * load(factors + channel, lanes)
            store(x_grad + at, value, lanes)
