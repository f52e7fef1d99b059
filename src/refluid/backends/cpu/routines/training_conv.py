"""What convolutions need besides `direct.py` when their filters change at every step."""

import math

from refluid.backends.cpu.jit.lanes import gather
from refluid.backends.cpu.jit.toolchain import Floats, Words, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, Vector, full, lane_sum, load, prefetch, store
from refluid.backends.cpu.routines.functions import clear
from refluid.backends.cpu.routines.winograd import Line, store_column

_CHANNELS_AT_ONCE = 8  # Their cache lines are used up, read and written, before the next ones.


@routine
def pack(
    scratch: Floats,
    first: int,
    last: int,
    panels: Floats,
    panel_width: int,
    filters: Floats,
    outputs: int,
    inputs: int,
    height: int,
    width: int,
    output_step: int,
    input_step: int,
    row_step: int,
    column_step: int,
    not_finite: Words,
) -> None:
    """Panels `first` to `last`, of filters with any strides. It flags an infinity or a NaN."""
    tap_size, poison = inputs * panel_width, full(0.0)
    for panel in range(first, last):
        target = panels + panel * height * width * tap_size
        for start in range(0, inputs, _CHANNELS_AT_ONCE):
            for lane in range(0, panel_width, LANES):
                output = panel * panel_width + lane
                for channel in range(start, min(start + _CHANNELS_AT_ONCE, inputs)):
                    line = target + (channel * panel_width + lane)
                    window = filters + (output * output_step + channel * input_step)
                    for each in range(LANES):
                        prefetch(window + (each * output_step + _CHANNELS_AT_ONCE * input_step))
                    for row in range(height):
                        for column in range(width):
                            source = window + (row * row_step + column * column_step)
                            values = gather(source, output_step, outputs - output)
                            prefetch(line + _CHANNELS_AT_ONCE * panel_width)
                            store(line, values, LANES)
                            poison, line = poison + values * 0.0, line + tap_size
    if not_finite and math.isnan(lane_sum(poison)):
        not_finite[0] = 1


@routine
def transform(
    scratch: Floats,
    first: int,
    last: int,
    out: Floats,
    depth: int,
    panels: Floats,
    inputs: int,
    panel_width: int,
) -> None:
    """Winograd's transform of panels `first` to `last`, with zeros from `inputs` up to `depth`."""
    tap, place = inputs * panel_width, depth * panel_width
    for panel in range(first, last):
        for at in range(0, place, LANES):
            source, lanes = panels + (9 * panel * tap + at), LANES if at < tap else 0
            top = _transform_row(source, tap, lanes)
            middle = _transform_row(source + 3 * tap, tap, lanes)
            bottom = _transform_row(source + 6 * tap, tap, lanes)
            target, row = out + (16 * panel * place + at), 4 * place
            store_column(target, row, _expand(top[0], middle[0], bottom[0]))
            store_column(target + place, row, _expand(top[1], middle[1], bottom[1]))
            store_column(target + 2 * place, row, _expand(top[2], middle[2], bottom[2]))
            store_column(target + 3 * place, row, _expand(top[3], middle[3], bottom[3]))


@helper
def _transform_row(taps: Floats, step: int, lanes: int) -> Line:
    return _expand(load(taps, lanes), load(taps + step, lanes), load(taps + 2 * step, lanes))


@helper
def _expand(a: Vector, b: Vector, c: Vector) -> Line:
    ends = a * 0.5 + c * 0.5
    return a, ends + b * 0.5, ends - b * 0.5, c


@routine
def depthwise_filter_gradient(
    scratch: Floats,
    first: int,
    last: int,
    out: Floats,
    x: Floats,
    x_height: int,
    x_width: int,
    grad: Floats,
    height: int,
    width: int,
    channels: int,
    pad_top: int,
    pad_left: int,
    stride_y: int,
    stride_x: int,
    dilation_y: int,
    dilation_x: int,
    window_height: int,
    window_width: int,
) -> None:
    """The share of rows `first` to `last` of `grad`, as [channels, taps].

    Three rows of the window are summed at once. The sum of one outside the image is dropped.
    """
    taps, x_row, step = window_height * window_width, x_width * channels, stride_x * channels
    clear(scratch, taps * channels)
    for index in range(first, last):
        image, top = x + index // height * x_height * x_row, index % height * stride_y - pad_top
        for down in range(0, window_height, 3):
            y0 = top + down * dilation_y
            y1, y2 = y0 + dilation_y, y0 + 2 * dilation_y
            has0 = 0 <= y0 < x_height
            has1 = 0 <= y1 < x_height and down + 1 < window_height
            has2 = 0 <= y2 < x_height and down + 2 < window_height
            row0 = image + (y0 * x_row if has0 else 0)
            row1 = image + (y1 * x_row if has1 else 0)
            row2 = image + (y2 * x_row if has2 else 0)
            for across in range(window_width):
                left = across * dilation_x - pad_left
                begin = max(0, (stride_x - 1 - left) // stride_x)
                end = min(width, (x_width - 1 - left) // stride_x + 1)
                # The next window's new rows are fetched in order, as these are walked by column.
                ahead = image + ((y2 + 1) * x_row + across * stride_y * x_row // window_width)
                for channel in range(0, channels, LANES):
                    lanes, at = channels - channel, (begin * stride_x + left) * channels + channel
                    passed = grad + ((index * width + begin) * channels + channel)
                    sum0, sum1, sum2 = full(0.0), full(0.0), full(0.0)
                    for _ in range(begin, end):
                        prefetch(ahead)
                        value = load(passed, lanes)
                        sum0 = sum0 + value * load(row0 + at, lanes)
                        sum1 = sum1 + value * load(row1 + at, lanes)
                        sum2 = sum2 + value * load(row2 + at, lanes)
                        passed, at, ahead = passed + channels, at + step, ahead + LANES
                    total = scratch + ((down * window_width + across) * channels + channel)
                    if has0:
                        store(total, load(total, lanes) + sum0, lanes)
                    total = total + window_width * channels
                    if has1:
                        store(total, load(total, lanes) + sum1, lanes)
                    total = total + window_width * channels
                    if has2:
                        store(total, load(total, lanes) + sum2, lanes)
    for channel in range(channels):
        for tap in range(taps):
            out[channel * taps + tap] = scratch[tap * channels + channel]
