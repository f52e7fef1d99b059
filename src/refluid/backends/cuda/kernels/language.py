"""What the Triton kernels share. All of it also runs in Triton's interpreter."""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

Pointer = tl.tensor
# A pointer that its caller keeps a multiple of 16 bytes, so that loads can be vectors.
Aligned = tl.pointer_type

INF = tl.constexpr(float("inf"))
NO_INDEX = tl.constexpr(2**30)


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, compiled only for each set of constants, whatever the sizes and addresses."""
    parameters = inspect.signature(function).parameters.values()
    plain = [p.name for p in parameters if p.annotation not in (tl.constexpr, Aligned)]
    return triton.jit(function, do_not_specialize=plain)


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    return 1.0 / (1.0 + tl.exp(-x))


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    """Near zero the exponentials cancel, and the series takes over."""
    power = tl.exp(-2.0 * tl.abs(x))
    far = (1.0 - power) / (1.0 + power)
    square = x * x
    series = -1 / 3 + square * (2 / 15 + square * (-17 / 315 + square * (62 / 2835)))
    return tl.where(square < 0.0625, x + x * square * series, tl.where(x < 0, -far, far))


@triton.jit
def activate(x: tl.tensor, NAME: tl.constexpr) -> tl.tensor:
    if NAME == "sigmoid":
        x = sigmoid(x)
    elif NAME == "tanh":
        x = tanh(x)
    elif NAME == "relu":
        x = tl.where(x < 0, 0.0, x)
    return x


@triton.jit
def activation_vjp(grad: tl.tensor, out: tl.tensor, NAME: tl.constexpr) -> tl.tensor:
    if NAME == "sigmoid":
        grad = grad * out * (1.0 - out)
    elif NAME == "tanh":
        grad = grad * (1.0 - out * out)
    elif NAME == "relu":
        grad = tl.where(out <= 0, 0.0, grad)
    return grad


@triton.jit
def sequence_span(offsets: Pointer, sequence: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """A sequence's first row and its length, as int64."""
    start = tl.load(offsets + sequence)
    return start, tl.load(offsets + sequence + 1) - start


@triton.jit
def keep_greater(
    best: tl.tensor, index: tl.tensor, x: tl.tensor, x_index: tl.tensor, mask: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """A running argmax in each lane, from -INF and NO_INDEX. As in torch, NaN is the greatest."""
    greater = mask & ((x > best) | ((x != x) & (best == best)) | (index == NO_INDEX))
    return tl.where(greater, x, best), tl.where(greater, x_index, index)


@triton.jit
def first_maximum(best: tl.tensor, index: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Reduce the lanes of `keep_greater` along the first axis."""
    peak = tl.max(tl.where(best == best, best, -INF), 0)
    first_nan = tl.min(tl.where(best == best, NO_INDEX, index), 0)
    first = tl.min(tl.where(best == peak, index, NO_INDEX), 0)
    has_nan = first_nan != NO_INDEX
    return tl.where(has_nan, float("nan"), peak), tl.where(has_nan, first_nan, first)
