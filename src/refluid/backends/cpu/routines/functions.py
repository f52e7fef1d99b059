"""Elementary functions of vectors. They are good to a few float32 ulps, and pass NaN on."""

import math

from refluid.backends.cpu.jit import launch
from refluid.backends.cpu.jit.toolchain import Floats, helper
from refluid.backends.cpu.jit.vectors import (
    LANES,
    Vector,
    full,
    lane_sum,
    load,
    low_bits_as_exponent,
    store,
    where,
)

_RELU, _TANH, _SIGMOID = 1, 2, 3  # as in ACTIVATION_CODES
_LN2 = math.log(2)
SMALLEST_NORMAL = 2.0**-126
# Adding this rounds to an integer, and leaves it in the low bits as a biased exponent.
_ROUNDER = 1.5 * 2**23 + 127


@helper
def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """A power of two and a small `rest`, such that `exp(x) = power * (1 + rest)`."""
    # At these limits the exponent is the greatest, and that of zero.
    x = where(x > 88.0, 88.0, x)
    x = where(full(-88.0) > x, -88.0, x)
    rounded = x * (1 / _LN2) + _ROUNDER
    r = x - (rounded - _ROUNDER) * _LN2
    square = r * r
    # Taylor's series, in pairs of terms that the processor can work on at once.
    tail = (1 / 24 + r * (1 / 120)) + square * (1 / 720 + r * (1 / 5040))
    return low_bits_as_exponent(rounded), r + square * ((1 / 2 + r * (1 / 6)) + square * tail)


@helper
def exp(x: Vector) -> Vector:
    """It underflows to zero, but levels off at exp(88) and does not overflow."""
    power, rest = _exp_parts(x)
    return power + power * rest


@helper
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + exp(0.0 - x))


@helper
def tanh(x: Vector) -> Vector:
    power, rest = _exp_parts(x + x)
    grown = power * rest + (power - 1.0)  # exp(2x) - 1, which keeps its digits near zero
    return grown / (grown + 2.0)


@helper
def copy(target: Floats, source: Floats, count: int) -> None:
    for j in range(0, count, LANES):
        store(target + j, load(source + j, count - j), count - j)


@helper
def clear(target: Floats, count: int) -> None:
    for j in range(count):
        target[j] = 0.0


@helper
def add_to(target: Floats, source: Floats, count: int) -> None:
    for j in range(0, count, LANES):
        left = count - j
        store(target + j, load(target + j, left) + load(source + j, left), left)


@helper
def dot(a: Floats, b: Floats, count: int) -> float:
    total = full(0.0)
    for j in range(0, count, LANES):
        total = total + load(a + j, count - j) * load(b + j, count - j)
    return lane_sum(total)


@helper
def relu_gradient(grad: Vector, out: Vector) -> Vector:
    """As in torch, a NaN lets the gradient through."""
    return where(full(SMALLEST_NORMAL) > out, 0.0, grad)


@helper
def activate(x: Vector, activation: int) -> Vector:
    if activation == _TANH:
        return tanh(x)
    if activation == _SIGMOID:
        return sigmoid(x)
    return where(full(0.0) > x, 0.0, x) if activation == _RELU else x


@helper
def activation_gradient(grad: Vector, out: Vector, activation: int) -> Vector:
    if activation == _TANH:
        return grad * (1.0 - out * out)
    if activation == _SIGMOID:
        return grad * out * (1.0 - out)
    return relu_gradient(grad, out) if activation == _RELU else grad


padded = helper(launch.padded)


@helper
def apply_epilogue(x: Vector, negative_slope: float, cap: float) -> Vector:
    """See `Epilogue`. A NaN stays, and a slope of 0 gives no negative zeros."""
    below = x * negative_slope if negative_slope else full(0.0)
    return where(x > cap, cap, where(full(0.0) > x, below, x))
