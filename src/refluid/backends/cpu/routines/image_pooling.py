"""The maximum or the average of each window of images with their channels last."""

import math

from refluid.backends.cpu.jit.toolchain import Floats, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, full, load, prefetch, store, where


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


@routine
def backward(
    scratch: Floats,
    first: int,
    last: int,
    first_channel: int,
    last_channel: int,
    out: Floats,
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
    grad: Floats,
    height: int,
    width: int,
    is_max: int,
    padding: float,
    exclusive: int,
) -> None:
    """Images `first` to `last`. A window's last NaN, or else its first maximum, is chosen."""
    area, line, cleared = window_height * window_width, x_width * channels, first * x_height
    for index in range(first * height, last * height):
        start = index // height * x_height
        top, bottom = _window(index % height, x_height, height, window_height, stride_y, pad_top)
        reached = start + (x_height if index % height == height - 1 else bottom)
        for pixel in range(cleared * x_width, reached * x_width):
            for channel in range(first_channel, last_channel, LANES):
                prefetch(x + (pixel * channels + channel))
                store(out + (pixel * channels + channel), 0.0, last_channel - channel)
        cleared = max(cleared, reached)
        for column in range(width):
            left, right = _window(column, x_width, width, window_width, stride_x, pad_left)
            covered = (bottom - top) * (right - left)
            # Padding that comes first also wins a tie.
            padded_above = index % height * stride_y < pad_top or column * stride_x < pad_left
            for channel in range(first_channel, last_channel, LANES):
                lanes, corner = last_channel - channel, start * line + channel
                passed = load(grad + ((index * width + column) * channels + channel), lanes)
                chosen, place = full(0.0), full(0.0)
                if is_max:
                    best = full(-math.inf)
                    if padded_above and padding > -math.inf:
                        best, chosen = full(padding), full(-1.0)
                    for row in range(top, bottom):
                        for pixel in range(left, right):
                            value = load(x + (corner + row * line + pixel * channels), lanes)
                            is_number = value * value > -1.0
                            chosen = where(is_number, where(value > best, place, chosen), place)
                            best = where(is_number, where(value > best, value, best), value)
                            place = place + 1.0
                    if covered < area:
                        chosen = where(full(padding) > best, -1.0, chosen)
                else:
                    passed = passed / (max(covered, 1) if exclusive else area)
                for row in range(top, bottom):
                    for pixel in range(left, right):
                        target = out + (corner + row * line + pixel * channels)
                        share = where(chosen * chosen > 0.5, 0.0, passed)
                        store(target, load(target, lanes) + share, lanes)
                        chosen = chosen - is_max
