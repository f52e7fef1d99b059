"""Nearest and bilinear resizing of images with their channels last."""

from numba import float32

from refluid.backends.cpu.jit.toolchain import Floats, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, as_words, load, store
from refluid.backends.cpu.routines.functions import copy


@helper
def _place(index: int, step: float, inset: float, offset: float, size: int) -> tuple[int, float]:
    """A pixel and the fraction past it. Single precision decides ties."""
    place = max(float32(float32(index + inset) * float32(step)) + float32(offset), float32(0))
    pixel = int(place)
    return min(pixel, size - 1), place - pixel


@routine
def resize(
    scratch: Floats,
    first: int,
    last: int,
    x: Floats,
    x_height: int,
    x_width: int,
    channels: int,
    out: Floats,
    height: int,
    width: int,
    step_y: float,
    step_x: float,
    inset: float,
    offset: float,
    linear: int,
) -> None:
    """Rows `first` to `last`. Output `i` of an axis lies at `(i + inset) * step + offset`."""
    lefts, fractions, line = as_words(scratch), scratch + 2 * width, x_width * channels
    for column in range(width):
        lefts[column], fractions[column] = _place(column, step_x, inset, offset, x_width)
    for index in range(first, last):
        top, down = _place(index % height, step_y, inset, offset, x_height)
        upper = x + (index // height * x_height + top) * line
        below = line if top + 1 < x_height else 0
        for column in range(width):
            source = upper + lefts[column] * channels
            target = out + (index * width + column) * channels
            if not linear:
                copy(target, source, channels)
                continue
            beside, across = channels if lefts[column] + 1 < x_width else 0, fractions[column]
            for channel in range(0, channels, LANES):
                at, lanes, rest = source + channel, channels - channel, float32(1) - across
                high = load(at, lanes) * rest + load(at + beside, lanes) * across
                low = load(at + below, lanes) * rest + load(at + (below + beside), lanes) * across
                store(target + channel, high * (1 - down) + low * down, lanes)
