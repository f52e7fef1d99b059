"""The gradient of dense filters: a sum over the pixels, of outer products.

A call serves a block of outputs and inputs. It copies the factors of a few pixels at a time, as
they are or with Winograd's transforms, to rows of an odd number of cache lines.
"""

import math

from refluid.backends.cpu.jit.conv_tiles import TILE_WIDTH, outer_tile, outer_tile_height
from refluid.backends.cpu.jit.toolchain import Floats, Words, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, Vector, full, lane_sum, load, prefetch, store
from refluid.backends.cpu.routines.winograd import Line, store_column, transform_patch

_PIXELS_AHEAD = 8


@routine
def _accumulate(
    sums: Floats,
    sums_place: int,
    sums_row: int,
    a: Floats,
    a_place: int,
    a_row: int,
    b: Floats,
    b_place: int,
    b_row: int,
    places: int,
    rows: int,
    width: int,
    depth: int,
    onto: int,
    ahead: Floats,
    ahead_count: int,
    later: Floats,
    later_count: int,
) -> None:
    """`a.T @ b` at each place. Meanwhile it prefetches two ranges of floats."""
    for place in range(places):
        for column in range(0, width, TILE_WIDTH):
            columns = min(TILE_WIDTH, width - column)
            tall, row = outer_tile_height(columns), 0
            while row < rows:
                if ahead_count <= 0:
                    ahead, ahead_count, later_count = later, later_count, 0
                step = 16 if ahead_count > 0 else 0
                outer_tile(
                    min(tall, rows - row),
                    columns,
                    b + (place * b_place + column),
                    b_row,
                    ahead,
                    step,
                    a + (place * a_place + row),
                    a_row,
                    depth,
                    sums + (place * sums_place + row * sums_row + column),
                    sums_row,
                    onto,
                )
                ahead, ahead_count = ahead + depth * step, ahead_count - depth * step
                row += tall


@helper
def _odd_lines(floats: int) -> int:
    return ((floats + 15) // 16 | 1) * 16


@helper
def _copy(target: Floats, source: Floats, count: int, ahead: int) -> None:
    """It fills up the last vector with zeros."""
    for at in range(0, count, LANES):
        prefetch(source + (at + ahead))
        store(target + at, load(source + at, count - at), LANES)


@routine
def _write(
    sums: Floats,
    sums_row: int,
    sums_tap: int,
    out: Floats,
    out_row: int,
    rows: int,
    inputs: int,
    taps: int,
    not_finite: Words,
) -> None:
    """Put the taps last, as filters have them."""
    probe = full(0.0)
    for row in range(rows):
        source, target = sums + row * sums_row, out + row * out_row
        for at in range(0, inputs * taps, 16):
            prefetch(target + (out_row + at))
        for tap in range(taps):
            for channel in range(0, inputs, LANES):
                probe = probe + load(source + channel, inputs - channel) * 0.0
            for channel in range(inputs):
                target[channel * taps + tap] = source[channel]
            source = source + sums_tap
    if math.isnan(lane_sum(probe)):
        not_finite[0] = 1


@routine
def direct(
    scratch: Floats,
    first: int,
    last: int,
    out: Floats,
    grad: Floats,
    outputs: int,
    x: Floats,
    inputs: int,
    at_once: int,
    not_finite: Words,
    height: int,
    width: int,
    grad_pixel: int,
    x_height: int,
    x_width: int,
    x_pixel: int,
    pad_top: int,
    pad_left: int,
    stride_y: int,
    stride_x: int,
    dilation_y: int,
    dilation_x: int,
    window_height: int,
    window_width: int,
) -> None:
    """Pixels `first` to `last` of `grad`. `not_finite` is null for one tap with no padding."""
    taps, x_line = window_height * window_width, x_width * x_pixel
    a_row, b_row = _odd_lines(outputs), _odd_lines(taps * inputs)
    a, b = scratch, scratch + at_once * a_row
    sums, sums_row = (b + (at_once * b_row + 16), b_row) if not_finite else (out, x_pixel)
    image, row, column = first // (height * width), first // width % height, first % width
    joined, ahead = inputs == x_pixel and dilation_x == 1, _PIXELS_AHEAD * stride_x * x_pixel
    for start in range(first, last, at_once):
        count = min(at_once, last - start)
        for index in range(count):
            source = grad + (start + index) * grad_pixel
            _copy(a + index * a_row, source, outputs, _PIXELS_AHEAD * grad_pixel)
            target, left = b + index * b_row, column * stride_x - pad_left
            for down in range(window_height):
                y = row * stride_y - pad_top + down * dilation_y
                line = x + (image * x_height + y) * x_line
                end = x_width if 0 <= y < x_height else 0
                if joined and 0 <= left <= end - window_width:
                    _copy(target, line + left * x_pixel, window_width * inputs, ahead)
                    target = target + window_width * inputs
                    continue
                for across in range(window_width):
                    z = left + across * dilation_x
                    if 0 <= z < end:
                        _copy(target, line + z * x_pixel, inputs, ahead)
                    else:
                        for at in range(0, inputs, LANES):
                            store(target + at, 0.0, LANES)
                    target = target + inputs
            column += 1
            if column == width:
                row, column = row + 1, 0
                if row == height:
                    image, row = image + 1, 0
        bottom = row * stride_y - pad_top + (window_height - 1) * dilation_y
        _accumulate(
            sums,
            0,
            sums_row,
            a,
            0,
            a_row,
            b,
            0,
            b_row,
            1,
            outputs,
            taps * inputs,
            count,
            start > first,
            grad + (start + count) * grad_pixel,
            at_once * outputs if outputs == grad_pixel else 0,
            x + ((image * x_height + bottom) * x_line + column * stride_x * x_pixel),
            at_once * inputs * stride_x if inputs == x_pixel else 0,
        )
    if not_finite:
        _write(sums, sums_row, inputs, out, x_pixel * taps, outputs, inputs, taps, not_finite)


@routine
def winograd(
    scratch: Floats,
    first: int,
    last: int,
    out: Floats,
    grad: Floats,
    outputs: int,
    x: Floats,
    inputs: int,
    at_once: int,
    not_finite: Words,
    height: int,
    width: int,
    grad_pixel: int,
    x_height: int,
    x_width: int,
    x_pixel: int,
    pad_top: int,
    pad_left: int,
) -> None:
    """Tiles `first` to `last`, of 2 by 2 pixels. It is `winograd.convolve`, transposed."""
    across, down = (width + 1) // 2, (height + 1) // 2
    a_row, b_row = _odd_lines(outputs), _odd_lines(inputs)
    a_place, b_place = _odd_lines(at_once * a_row), _odd_lines(at_once * b_row)
    a, b, sums = scratch, scratch + 16 * a_place, scratch + 16 * (a_place + b_place)
    sums_place, line = _odd_lines(outputs * b_row), width * grad_pixel
    image, top, left = first // (across * down), first // across % down * 2, first % across * 2
    for start in range(first, last, at_once):
        count = min(at_once, last - start)
        for index in range(count):
            transform_patch(
                b + index * b_row,
                b_place,
                16,
                x + image * x_height * x_width * x_pixel,
                inputs,
                x_pixel,
                x_height,
                x_width,
                top - pad_top,
                left - pad_left,
            )
            corner = grad + ((image * height + top) * line + left * grad_pixel)
            has_right, has_below = left + 1 < width, top + 1 < height
            for channel in range(0, outputs, LANES):
                pixel, lanes = corner + channel, outputs - channel
                upper = _spread(load(pixel, lanes), _load_if(has_right, pixel + grad_pixel, lanes))
                lower = _spread(
                    _load_if(has_below, pixel + line, lanes),
                    _load_if(has_below and has_right, pixel + (line + grad_pixel), lanes),
                )
                target = a + (index * a_row + channel)
                store_column(target, 4 * a_place, _spread(upper[0], lower[0]))
                store_column(target + a_place, 4 * a_place, _spread(upper[1], lower[1]))
                store_column(target + 2 * a_place, 4 * a_place, _spread(upper[2], lower[2]))
                store_column(target + 3 * a_place, 4 * a_place, _spread(upper[3], lower[3]))
            left += 2
            if left >= width:
                top, left = top + 2, 0
                if top >= height:
                    image, top = image + 1, 0
        _accumulate(
            sums,
            sums_place,
            b_row,
            a,
            a_place,
            a_row,
            b,
            b_place,
            b_row,
            16,
            outputs,
            inputs,
            count,
            start > first,
            grad + (image * height + top) * line,
            4 * at_once * outputs if outputs == grad_pixel else 0,
            x + (image * x_height + top - pad_top + 2) * x_width * x_pixel,
            4 * at_once * inputs if inputs == x_pixel else 0,
        )
    for row in range(outputs):
        for channel in range(0, inputs, LANES):
            place = sums + (row * b_row + channel)
            for column in range(4):
                _contract(place + column * sums_place, place + column * sums_place, 4 * sums_place)
            for tap in range(3):
                _contract(place + 3 * tap * sums_place, place + 4 * tap * sums_place, sums_place)
    _write(sums, b_row, sums_place, out, 9 * x_pixel, outputs, inputs, 9, not_finite)


@helper
def _load_if(wanted: bool, source: Floats, lanes: int) -> Vector:
    return load(source, lanes) if wanted else full(0.0)


@helper
def _spread(a: Vector, b: Vector) -> Line:
    return a, a + b, a - b, b


@helper
def _contract(taps: Floats, places: Floats, step: int) -> None:
    """From four places to three taps, which may overwrite them."""
    a, b = load(places, LANES), load(places + step, LANES) * 0.5
    c, d = load(places + 2 * step, LANES) * 0.5, load(places + 3 * step, LANES)
    store(taps, a + (b + c), LANES)
    store(taps + step, b - c, LANES)
    store(taps + 2 * step, d + (b + c), LANES)
