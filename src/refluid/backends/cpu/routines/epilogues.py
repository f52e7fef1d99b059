"""The activations that a convolution applies to pixels that it has just written."""

from refluid.backends.cpu.jit.conv_codes import (
    HARD_SIGMOID,
    HARD_SWISH,
    LEAKY_RELU,
    MISH,
    PRELU,
    SIGMOID,
    SWISH,
    TANH,
)
from refluid.backends.cpu.jit.toolchain import Floats, Words, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, Vector, as_words, full, load, store, where
from refluid.backends.cpu.routines.functions import exp, sigmoid, tanh


@helper
def clip(x: Vector, low: Vector, high: Vector) -> Vector:
    """A NaN stays."""
    x = where(low > x, low, x)
    return where(x > high, high, x)


@routine
def activate(
    out: Floats,
    places: Words,
    count: int,
    first: int,
    last: int,
    code: int,
    a: float,
    b: float,
    c: float,
    slopes: Floats,
    addend: Floats,
) -> None:
    """Channels `first` to `last` of the pixels at `places`. Then `addend`, if any, is added."""
    p, q, r, zero = full(a), full(b), full(c), full(0.0)
    for pixel in range(count):
        for channel in range(first, last, LANES):
            at, lanes = places[pixel] + channel, last - channel
            x = load(out + at, lanes)
            if code == HARD_SWISH:
                x = x * clip(x + p, zero, q) * r
            elif code == LEAKY_RELU:
                x = where(x > zero, x, x * p)
            elif code == SWISH:
                x = x * sigmoid(x * p)
            elif code == PRELU:
                x = where(
                    x > zero, x, x * (load(slopes + channel, lanes) if a else full(slopes[0]))
                )
            elif code == HARD_SIGMOID:
                x = clip(x * p + q, zero, full(1.0))
            elif code == SIGMOID:
                x = sigmoid(x)
            elif code == TANH:
                x = tanh(x)
            elif code == MISH:
                power = exp(where(x > 20.0, 20.0, x))
                grown = power * (power + 2.0)
                x = x * (grown / (grown + 2.0))
            if addend:
                x = x + load(addend + at, lanes)
            store(out + at, x, lanes)


@routine
def activate_span(
    scratch: Floats,
    first: int,
    last: int,
    out: Floats,
    code: int,
    a: float,
    b: float,
    c: float,
    slopes: Floats,
    addend: Floats,
) -> None:
    """Values `first` to `last`, whatever their channels."""
    places = as_words(scratch)
    places[0] = 0
    activate(out, places, 1, first, last, code, a, b, c, slopes, addend)
