"""The maximum or the average of each window of images with their channels last."""

import math

from refluid.backends.cpu.jit.toolchain import Floats, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, full, load, store, where


@helper
def _window(
    index: int, size: int, count: int, window: int, stride: int, before: int
) -> tuple[int, int]:
    """Its ends inside the image. A stride of 0 cuts the axis into `count` bins."""
    if not stride:
        return index * size // count, ((index + 1) * size + count - 1) // count
    start = index * stride - before
    return min(max(start, 0), size), min(max(start + window, 0), size)


@routine
def pool(
    scratch: Floats,
    first: int,
    last: int,
    first_channel: int,
    last_channel: int,
    x: Floats,
    x_height: int,
    x_width: int,
    channels: int,
    window_height: int,
    window_width: int,
    stride_y: int,
    stride_x: int,
    pad_top: int,
    pad_left: int,
    out: Floats,
    height: int,
    width: int,
    is_max: int,
    padding: float,
    exclusive: int,
) -> None:
    """Rows `first` to `last`. A maximum sees the `padding`. An exclusive mean skips it."""
    area, line = window_height * window_width, x_width * channels
    for index in range(first, last):
        image = x + index // height * x_height * line
        top, bottom = _window(index % height, x_height, height, window_height, stride_y, pad_top)
        for column in range(width):
            left, right = _window(column, x_width, width, window_width, stride_x, pad_left)
            covered = (bottom - top) * (right - left)
            target = out + (index * width + column) * channels
            for channel in range(first_channel, last_channel, LANES):
                lanes, total = last_channel - channel, full(0.0)
                if is_max:
                    result = full(padding if covered < area else -math.inf)
                    for row in range(top, bottom):
                        for pixel in range(left, right):
                            value = load(image + (row * line + pixel * channels + channel), lanes)
                            result = where(value > result, value, result)
                            # Only a NaN leaves anything here but a number from 0 to infinity.
                            total = total + value * value
                    result = where(total > -1.0, result, total)
                else:
                    for row in range(top, bottom):
                        part = full(0.0)
                        for pixel in range(left, right):
                            at = row * line + pixel * channels + channel
                            part = part + load(image + at, lanes)
                        total = total + part
                    result = total / (max(covered, 1) if exclusive else area)
                store(target + channel, result, lanes)
