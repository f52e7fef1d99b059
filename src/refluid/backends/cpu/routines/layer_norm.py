"""Layer norm of contiguous rows, or of their sums with a residual's. Null leaves an input out."""

import math

from refluid.backends.cpu.jit.lanes import keep_first
from refluid.backends.cpu.jit.launch import MATMUL_SCRATCH
from refluid.backends.cpu.jit.toolchain import Floats, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, full, lane_sum, load, store
from refluid.backends.cpu.routines.functions import add_to, clear

_SUMMED_AT_ONCE = 4096  # A longer sum in float32 would lose its last digits.


@helper
def _center(
    row: Floats, x: Floats, residual: Floats, start: int, width: int, epsilon: float
) -> float:
    """Write the row at `start` less its mean, in whole vectors. Gives 1 over its deviation."""
    # Sums are taken from the first value, so that a constant row comes out as exact zeros.
    first, total = x[start] + residual[start] if residual else x[start], 0.0
    for part in range(0, width, _SUMMED_AT_ONCE):
        sums = full(0.0)
        for j in range(part, min(width, part + _SUMMED_AT_ONCE), LANES):
            values = load(x + (start + j), width - j)
            if residual:
                values = values + load(residual + (start + j), width - j)
            values = values - first
            if j + LANES > width:
                values = keep_first(values, width - j, 0.0)
            store(row + j, values, LANES)
            sums = sums + values
        total += lane_sum(sums)
    mean, total = total / width, 0.0
    for part in range(0, width, _SUMMED_AT_ONCE):
        sums = full(0.0)
        for j in range(part, min(width, part + _SUMMED_AT_ONCE), LANES):
            values = load(row + j, LANES) - mean
            if j + LANES > width:
                values = keep_first(values, width - j, 0.0)
            store(row + j, values, LANES)
            sums = sums + values * values
        total += lane_sum(sums)
    return 1 / math.sqrt(total / width + epsilon)


@routine
def forward(
    scratch: Floats,
    first: int,
    last: int,
    width: int,
    epsilon: float,
    x: Floats,
    residual: Floats,
    scale: Floats,
    bias: Floats,
    out: Floats,
) -> None:
    row = scratch + MATMUL_SCRATCH
    for start in range(first * width, last * width, width):
        factor = _center(row, x, residual, start, width, epsilon)
        for j in range(0, width, LANES):
            values = load(row + j, LANES) * factor
            if scale:
                values = values * load(scale + j, width - j)
            if bias:
                values = values + load(bias + j, width - j)
            store(out + (start + j), values, width - j)


@routine
def backward(
    scratch: Floats,
    first: int,
    last: int,
    width: int,
    epsilon: float,
    x: Floats,
    residual: Floats,
    scale: Floats,
    grad: Floats,
    d_x: Floats,
    d_scale: Floats,
    d_bias: Floats,
) -> None:
    """`d_scale` and `d_bias` get the sums over these rows."""
    row = scratch + MATMUL_SCRATCH
    clear(d_scale, width)
    clear(d_bias, width)
    for start in range(first * width, last * width, width):
        factor = _center(row, x, residual, start, width, epsilon)
        sums = moments = full(0.0)
        for j in range(0, width, LANES):
            left = width - j
            g, normal = load(grad + (start + j), left), load(row + j, LANES) * factor
            store(d_scale + j, load(d_scale + j, left) + g * normal, left)
            store(d_bias + j, load(d_bias + j, left) + g, left)
            if scale:
                g = g * load(scale + j, left)
            store(d_x + (start + j), g, left)
            sums, moments = sums + g, moments + g * normal
        mean, slope = lane_sum(sums) / width, lane_sum(moments) / width * factor
        for j in range(0, width, LANES):
            at, left = d_x + (start + j), width - j
            store(at, (load(at, left) - mean - load(row + j, LANES) * slope) * factor, left)


@routine
def add_shares(scratch: Floats, total: Floats, shares: Floats, count: int, width: int) -> None:
    clear(total, width)
    for share in range(count):
        add_to(total, shares + share * width, width)
