"""Convolution by 3 by 3 filters with 4/9 of the multiplications: Winograd's F(2x2, 3x3).

Images have their channels last. Each 2 by 2 tile of the result comes from a 4 by 4 patch of the
input, which is transformed, multiplied by a matrix at each of its 16 places, and transformed back.
An output sums only places that are made of its own window. Larger tiles lose that: they rely on
the other pixels to cancel.
"""

from refluid.backends.cpu.jit.conv_codes import CHANNEL_BLOCK
from refluid.backends.cpu.jit.conv_tiles import (
    TILE_WIDTH,
    blocked_tile,
    blocked_tile_height,
    prefetch_far,
)
from refluid.backends.cpu.jit.toolchain import Floats, Words, helper, routine
from refluid.backends.cpu.jit.vectors import (
    LANES,
    Vector,
    as_words,
    full,
    lane_sum,
    load,
    null,
    store,
)
from refluid.backends.cpu.routines.epilogues import activate, clip

Line = tuple[Vector, ...]


@routine
def convolve(
    scratch: Floats,
    not_finite: Words,
    first: int,
    last: int,
    at_once: int,
    first_panel: int,
    last_panel: int,
    x: Floats,
    x_height: int,
    x_width: int,
    inputs: int,
    pad_top: int,
    pad_left: int,
    panels: Floats,
    panel_width: int,
    out: Floats,
    height: int,
    width: int,
    outputs: int,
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
    """Rows of tiles `first` to `last`. It notes in `not_finite` whether any sum was not finite."""
    across, down = (width + 1) // 2, (height + 1) // 2
    depth, capacity = _round_up(inputs, CHANNEL_BLOCK), _round_up(at_once, 4)
    # The strides between places. A spare line spreads them over the cache.
    block_step = capacity * CHANNEL_BLOCK
    patch_step, sum_step = capacity * depth + 16, capacity * panel_width + 16
    patches, sums = scratch, scratch + 16 * patch_step
    corners = as_words(sums + 16 * sum_step)
    extents, places = corners + capacity, corners + 2 * capacity
    floor, cap, line = full(low), full(high), width * outputs
    probe = full(0.0)  # Anything but a finite number, times zero, is NaN.
    image, top, left = first // down, first % down * 2, 0
    for start in range(first * across, last * across, at_once):
        count, pixels = min(at_once, last * across - start), 0
        for index in range(count):
            transform_patch(
                patches + index * CHANNEL_BLOCK,
                patch_step,
                block_step,
                x + image * x_height * x_width * inputs,
                inputs,
                inputs,
                x_height,
                x_width,
                top - pad_top,
                left - pad_left,
            )
            corners[index] = (image * height + top) * line + left * outputs
            extents[index] = (left + 1 < width) + 2 * (top + 1 < height)
            if code or last_addend:
                for pixel in range(4):
                    if pixel & extents[index] == pixel:
                        places[pixels] = corners[index] + pixel // 2 * line + pixel % 2 * outputs
                        pixels += 1
            left += 2
            if left >= width:
                top, left = top + 2, 0
                if top >= height:
                    image, top = image + 1, 0
        upcoming = x + ((image * x_height + top - pad_top + 2) * x_width + left) * inputs
        for panel in range(first_panel, last_panel):
            begin = panel * panel_width
            end = min(begin + panel_width, outputs)
            weights = panels + panel * 16 * depth * panel_width
            _multiply(
                sums,
                sum_step,
                patches,
                patch_step,
                block_step,
                weights,
                panel_width,
                count,
                depth,
                end - begin,
                upcoming if panel == first_panel else null(),
                x_width * inputs,
                2 * at_once * inputs,
                out + corners[0] if panel_width >= outputs else null(),
                residual + corners[0] if residual else null(),
                line,
                2 * count * outputs,
            )
            for index in range(count):
                extent = extents[index]
                for channel in range(begin, end, LANES):
                    at, lanes = corners[index] + channel, end - channel
                    offset = load(bias + channel, lanes) if bias else full(0.0)
                    p, q, r, s = _output_tile(
                        sums + (index * panel_width + channel - begin), sum_step
                    )
                    probe = probe + ((p + q) + (r + s)) * 0.0
                    _put(out, residual, at, p + offset, floor, cap, lanes)
                    if extent & 1:
                        _put(out, residual, at + outputs, q + offset, floor, cap, lanes)
                    if extent & 2:
                        _put(out, residual, at + line, r + offset, floor, cap, lanes)
                    if extent == 3:
                        _put(out, residual, at + line + outputs, s + offset, floor, cap, lanes)
            if pixels:
                activate(out, places, pixels, begin, end, code, a, b, c, slopes, last_addend)
    not_finite[0] = lane_sum(probe) != 0


@routine
def _multiply(
    sums: Floats,
    sum_step: int,
    patches: Floats,
    patch_step: int,
    block_step: int,
    panel: Floats,
    panel_width: int,
    count: int,
    depth: int,
    width: int,
    x: Floats,
    x_line: int,
    x_count: int,
    out: Floats,
    residual: Floats,
    line: int,
    out_count: int,
) -> None:
    """A matmul at each of the 16 places. Meanwhile it prefetches the rows that come next."""
    for channel in range(0, width, TILE_WIDTH):
        columns = min(TILE_WIDTH, width - channel)
        tall = blocked_tile_height(columns)
        step = min(16, panel_width * tall // count + 1)
        for place in range(16):
            if x and not channel:
                _prefetch_part(x, x_line, x_count, place)
            if out and not channel:
                _prefetch_part(out, line, out_count, place)
                if residual:
                    _prefetch_part(residual, line, out_count, place)
            weights = panel + place * depth * panel_width
            ahead, row = weights + depth * panel_width, 0
            while row < count:
                blocked_tile(
                    min(tall, count - row),
                    columns,
                    weights + channel,
                    panel_width,
                    ahead,
                    step,
                    patches + (place * patch_step + row * CHANNEL_BLOCK),
                    block_step,
                    depth // CHANNEL_BLOCK,
                    sums + (place * sum_step + row * panel_width + channel),
                )
                ahead, row = ahead + depth * step, row + tall


@helper
def _prefetch_part(rows: Floats, line: int, count: int, part: int) -> None:
    """A sixteenth of `count` floats, of each of two rows."""
    for at in range(count * part // 256 * 16, count * (part + 1) // 256 * 16, 16):
        prefetch_far(rows + at)
        prefetch_far(rows + (line + at))


@helper
def _round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@helper
def transform_patch(
    patch: Floats,
    step: int,
    block_step: int,
    image: Floats,
    channels: int,
    pixel: int,
    height: int,
    width: int,
    top: int,
    left: int,
) -> None:
    whole, line = 0, width * pixel
    if 0 <= top <= height - 4 and 0 <= left <= width - 4:
        whole = channels // LANES * LANES
    for channel in range(0, whole, LANES):
        source = image + (top * line + left * pixel + channel)
        _store_patch(
            _channel_in(patch, block_step, channel),
            step,
            _inner_row(source, pixel),
            _inner_row(source + line, pixel),
            _inner_row(source + 2 * line, pixel),
            _inner_row(source + 3 * line, pixel),
        )
    for channel in range(whole, _round_up(channels, CHANNEL_BLOCK), LANES):
        source, lanes = image + channel, channels - channel
        _store_patch(
            _channel_in(patch, block_step, channel),
            step,
            _input_row(source, pixel, height, width, top, left, lanes),
            _input_row(source, pixel, height, width, top + 1, left, lanes),
            _input_row(source, pixel, height, width, top + 2, left, lanes),
            _input_row(source, pixel, height, width, top + 3, left, lanes),
        )


@helper
def _channel_in(patch: Floats, block_step: int, channel: int) -> Floats:
    return patch + (channel // CHANNEL_BLOCK * block_step + channel % CHANNEL_BLOCK)


@helper
def _store_patch(patch: Floats, step: int, a: Line, b: Line, c: Line, d: Line) -> None:
    store_column(patch, 4 * step, _expand(a[0], b[0], c[0], d[0]))
    store_column(patch + step, 4 * step, _expand(a[1], b[1], c[1], d[1]))
    store_column(patch + 2 * step, 4 * step, _expand(a[2], b[2], c[2], d[2]))
    store_column(patch + 3 * step, 4 * step, _expand(a[3], b[3], c[3], d[3]))


@helper
def _inner_row(pixel: Floats, step: int) -> Line:
    first, second = load(pixel, LANES), load(pixel + step, LANES)
    return _expand(first, second, load(pixel + 2 * step, LANES), load(pixel + 3 * step, LANES))


@helper
def _input_row(
    image: Floats, channels: int, height: int, width: int, row: int, left: int, lanes: int
) -> Line:
    """The transform of four pixels in a row. Those outside the image are zeros."""
    line, end = image + row * width * channels, width if 0 <= row < height else 0
    return _expand(
        _pixel(line, left, end, channels, lanes),
        _pixel(line, left + 1, end, channels, lanes),
        _pixel(line, left + 2, end, channels, lanes),
        _pixel(line, left + 3, end, channels, lanes),
    )


@helper
def _pixel(line: Floats, column: int, end: int, channels: int, lanes: int) -> Vector:
    return load(line + column * channels, lanes) if 0 <= column < end else full(0.0)


@helper
def _expand(d0: Vector, d1: Vector, d2: Vector, d3: Vector) -> Line:
    return d0 - d2, d1 + d2, d2 - d1, d3 - d1


@helper
def store_column(column: Floats, step: int, values: Line) -> None:
    store(column, values[0], LANES)
    store(column + step, values[1], LANES)
    store(column + 2 * step, values[2], LANES)
    store(column + 3 * step, values[3], LANES)


@helper
def _output_tile(places: Floats, step: int) -> Line:
    """Four pixels, in reading order."""
    a, b = _output_row(places, step), _output_row(places + 4 * step, step)
    c, d = _output_row(places + 8 * step, step), _output_row(places + 12 * step, step)
    return a[0] + b[0] + c[0], a[1] + b[1] + c[1], b[0] - c[0] + d[0], b[1] - c[1] + d[1]


@helper
def _output_row(row: Floats, step: int) -> Line:
    m1, m2 = load(row + step, LANES), load(row + 2 * step, LANES)
    return load(row, LANES) + m1 + m2, m1 - m2 + load(row + 3 * step, LANES)


@helper
def _put(
    out: Floats, residual: Floats, at: int, value: Vector, low: Vector, high: Vector, lanes: int
) -> None:
    if residual:
        value = value + load(residual + at, lanes)
    store(out + at, clip(value, low, high), lanes)
