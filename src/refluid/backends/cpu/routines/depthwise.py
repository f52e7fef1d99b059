"""Depthwise convolution by 3 by 3 filters, which slide along each row and read each pixel once.

The filters are panels as `direct.py` has them.
"""

from refluid.backends.cpu.jit.conv_tiles import prefetch_far
from refluid.backends.cpu.jit.lanes import load_part, store_part
from refluid.backends.cpu.jit.toolchain import Floats, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, Vector, as_words, full, load, store
from refluid.backends.cpu.routines.epilogues import activate, clip

Column = tuple[Vector, Vector, Vector]
Rows = tuple[tuple[Floats, int], ...]  # the start of each, and the step between its pixels


@routine
def slide(
    scratch: Floats,
    first: int,
    last: int,
    block: int,
    first_panel: int,
    last_panel: int,
    x: Floats,
    x_height: int,
    x_width: int,
    channels: int,
    pad_top: int,
    pad_left: int,
    stride_y: int,
    stride_x: int,
    panels: Floats,
    panel_width: int,
    out: Floats,
    height: int,
    width: int,
    bias: Floats,
    residual: Floats,
    low: float,
    high: float,
    code: int,
    a: float,
    b: float,
    c: float,
    slopes: Floats,
    last_addend: Floats,
) -> None:
    """Pixels `first` to `last`. `stride_x` is 1 or 2, `pad_left` at most 1, and `residual` null."""
    begin, end = first_panel * panel_width, min(last_panel * panel_width, channels)
    zeros, places, line = scratch, as_words(scratch + 16), x_width * channels
    floor, cap = full(low), full(high)
    store(zeros, 0.0, LANES)
    for start in range(first, last, block):
        stop = min(start + block, last)
        first_image, first_row, first_column = _position(start, height, width)
        image, row, column = _position(stop, height, width)
        ahead = x + (image * x_height + row * stride_y - pad_top + 3 - stride_y) * line
        ahead_step = LANES * stride_x * stride_y if end - begin == channels and stop < last else 0
        for channel in range(begin, end, LANES):
            lanes, row_size = end - channel, 3 * panel_width
            taps = panels + (8 * (channel // panel_width) * panel_width + channel)
            left = _column(taps, row_size)
            middle = _column(taps + panel_width, row_size)
            right = _column(taps + 2 * panel_width, row_size)
            offset = load(bias + channel, lanes) if bias else full(0.0)
            image, row, column, pixel = first_image, first_row, first_column, start
            while pixel < stop:
                run, top = min(stop - pixel, width - column), row * stride_y - pad_top
                corner = x + ((image * x_height + top) * line + channel)
                rows = (
                    (corner, channels) if 0 <= top < x_height else (zeros, 0),
                    (corner + line, channels) if 0 <= top + 1 < x_height else (zeros, 0),
                    (corner + 2 * line, channels) if 0 <= top + 2 < x_height else (zeros, 0),
                )
                z, target = column * stride_x - pad_left, out + (pixel * channels + channel)
                # The sums so far, of the next window and of the one after it.
                near = far = _dot(left, _pixels_or_zeros(rows, z, x_width, lanes), offset)
                if stride_x == 1:
                    values = _pixels_or_zeros(rows, z + 1, x_width, lanes)
                    near, far = _dot(middle, values, near), _dot(left, values, offset)
                    inside = max(0, min(run, x_width - z - 2))
                    for i in range(inside):
                        values = _pixels(rows, z + 2 + i, lanes)
                        store_part(target, clip(_dot(right, values, near), floor, cap), lanes)
                        near, far = _dot(middle, values, far), _dot(left, values, offset)
                        prefetch_far(ahead)
                        target, ahead = target + channels, ahead + ahead_step
                else:
                    inside, far = max(0, min(run, (x_width - z - 1) >> 1)), offset
                    for i in range(inside):
                        near = _dot(middle, _pixels(rows, z + 1 + 2 * i, lanes), near)
                        values = _pixels(rows, z + 2 + 2 * i, lanes)
                        store_part(target, clip(_dot(right, values, near), floor, cap), lanes)
                        near, target = _dot(left, values, offset), target + channels
                        for part in range(0, 4 * LANES, 16):
                            prefetch_far(ahead + part)
                        ahead = ahead + ahead_step
                    values = _pixels_or_zeros(rows, z + 1 + 2 * inside, x_width, lanes)
                    near = _dot(middle, values, near)
                for _ in range(inside, run):  # Their right column is padding.
                    store_part(target, clip(near, floor, cap), lanes)
                    near, far, target = far, offset, target + channels
                pixel, row, column = pixel + run, row + 1, 0
                if row == height:
                    image, row = image + 1, 0
        if code or last_addend:
            for pixel in range(start, stop):
                places[pixel - start] = pixel * channels
            activate(out, places, stop - start, begin, end, code, a, b, c, slopes, last_addend)


@helper
def _position(pixel: int, height: int, width: int) -> tuple[int, int, int]:
    return pixel // (height * width), pixel // width % height, pixel % width


@helper
def _column(taps: Floats, step: int) -> Column:
    return load(taps, LANES), load(taps + step, LANES), load(taps + 2 * step, LANES)


@helper
def _pixels(rows: Rows, column: int, lanes: int) -> Column:
    (a, a_step), (b, b_step), (c, c_step) = rows
    first, second = load_part(a + column * a_step, lanes), load_part(b + column * b_step, lanes)
    return first, second, load_part(c + column * c_step, lanes)


@helper
def _pixels_or_zeros(rows: Rows, column: int, width: int, lanes: int) -> Column:
    return (
        _pixels(rows, column, lanes) if 0 <= column < width else (full(0.0), full(0.0), full(0.0))
    )


@helper
def _dot(taps: Column, values: Column, total: Vector) -> Vector:
    return total + taps[0] * values[0] + taps[1] * values[1] + taps[2] * values[2]
