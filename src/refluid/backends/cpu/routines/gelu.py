"""GELU of a vector, in its two forms."""

import math

from refluid.backends.cpu.jit.toolchain import helper
from refluid.backends.cpu.jit.vectors import Vector, where
from refluid.backends.cpu.routines.functions import exp, sigmoid

_TANH_SLOPE = 2 * math.sqrt(2 / math.pi)


@helper
def gelu(x: Vector) -> Vector:
    """`x` times the normal distribution function at `x`, which is good to 1e-7."""
    t = where(x > 0.0, x, 0.0 - x)
    # A minimax fit to the logarithm of the tail beyond `t`. It falls without limit.
    fit = ((-1.57754589e-06 * t + 2.28523977e-05) * t - 1.09022598e-04) * t - 1.40329339e-04
    fit = ((fit * t + 4.95096529e-03) * t - 3.64223809e-02) * t - 0.318288389
    tail = exp((fit * t - 0.797886527) * t - 0.693147152)
    return x * where(x > 0.0, 1.0 - tail, tail)


@helper
def gelu_tanh(x: Vector) -> Vector:
    return x * sigmoid(x * (_TANH_SLOPE + _TANH_SLOPE * 0.044715 * x * x))
