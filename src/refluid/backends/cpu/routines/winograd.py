"""Convolution by 3 by 3 filters with 4/9 of the multiplications: Winograd's F(2x2, 3x3).

Images have their channels last. Each 2 by 2 tile of the result comes from a 4 by 4 patch of the
input, which is transformed, multiplied by a matrix at each of its 16 places, and transformed back.
An output sums only places that are made of its own window. Larger tiles lose that: they rely on
the other pixels to cancel.
"""

from refluid.backends.cpu.jit.launch import ALIGNMENT, MATMUL_SCRATCH
from refluid.backends.cpu.jit.toolchain import Floats, Words, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, Vector, full, lane_sum, load, store
from refluid.backends.cpu.routines.functions import apply_epilogue, clear
from refluid.backends.cpu.routines.matmul import multiply_block

Line = tuple[Vector, ...]


@routine
def convolve(
    scratch: Floats,
    first: int,
    last: int,
    at_once: int,
    panels: Floats,
    x: Floats,
    inputs: int,
    x_height: int,
    x_width: int,
    pad_top: int,
    pad_left: int,
    out: Floats,
    outputs: int,
    height: int,
    width: int,
    bias: Floats,
    residual: Floats,
    negative_slope: float,
    cap: float,
    not_finite: Words,
) -> None:
    """Tiles `first` to `last`, counted along rows. `bias` and `residual` may be null.

    It sets `not_finite` if a sum is infinite or NaN.
    """
    across, down = (width + 1) // 2, (height + 1) // 2
    # The strides between places and between tiles. A spare vector spreads tiles over the cache.
    patch_step, sum_step = _round_up(inputs, LANES), _round_up(outputs, LANES)
    patch_row, sum_row = 16 * patch_step + LANES, 16 * sum_step + LANES
    zeros = scratch + MATMUL_SCRATCH
    patches = zeros + sum_step
    sums = patches + at_once * patch_row
    clear(zeros, sum_step)
    probe = full(0.0)  # Anything but a finite number, times zero, is NaN.
    for start in range(first, last, at_once):
        count = min(at_once, last - start)
        for index in range(count):
            image, top, left = _corner(start + index, across, down)
            patch, source = patches + index * patch_row, x + image * x_height * x_width * inputs
            _transform_patch(
                patch, patch_step, source, inputs, x_height, x_width, top - pad_top, left - pad_left
            )
        for place in range(16):
            c, a = sums + place * sum_step, patches + place * patch_step
            b = panels + place * inputs * _round_up(outputs, ALIGNMENT)
            multiply_block(
                scratch, c, sum_row, a, patch_row, 1, b, inputs, zeros, 0, count, inputs, sum_step
            )
        for index in range(count):
            image, top, left = _corner(start + index, across, down)
            corner = ((image * height + top) * width + left) * outputs
            for channel in range(0, outputs, LANES):
                tile, lanes = sums + (index * sum_row + channel), outputs - channel
                offset = load((bias if bias else zeros) + channel, lanes)
                for row in range(min(2, height - top)):
                    values = _output_row(tile + 4 * row * sum_step, sum_step, 1.0 - 2 * row)
                    for column in range(min(2, width - left)):
                        at = corner + (row * width + column) * outputs + channel
                        value = values[1] if column else values[0]
                        probe = probe + value * 0.0
                        value = value + offset
                        if residual:
                            value = value + load(residual + at, lanes)
                        store(out + at, apply_epilogue(value, negative_slope, cap), lanes)
    if lane_sum(probe) != 0:
        not_finite[0] = 1


@helper
def _round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@helper
def _corner(tile: int, across: int, down: int) -> tuple[int, int, int]:
    """A tile's image, and its top and left there."""
    row = tile // across
    image = row // down
    return image, 2 * (row - image * down), 2 * (tile - row * across)


@helper
def _transform_patch(
    patch: Floats,
    step: int,
    image: Floats,
    channels: int,
    height: int,
    width: int,
    top: int,
    left: int,
) -> None:
    for channel in range(0, channels, LANES):
        source, lanes = image + channel, channels - channel
        a = _input_row(source, channels, height, width, top, left, lanes)
        b = _input_row(source, channels, height, width, top + 1, left, lanes)
        c = _input_row(source, channels, height, width, top + 2, left, lanes)
        d = _input_row(source, channels, height, width, top + 3, left, lanes)
        _store_column(patch + channel, 4 * step, _expand(a[0], b[0], c[0], d[0]))
        _store_column(patch + (step + channel), 4 * step, _expand(a[1], b[1], c[1], d[1]))
        _store_column(patch + (2 * step + channel), 4 * step, _expand(a[2], b[2], c[2], d[2]))
        _store_column(patch + (3 * step + channel), 4 * step, _expand(a[3], b[3], c[3], d[3]))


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
def _store_column(column: Floats, step: int, values: Line) -> None:
    store(column, values[0], LANES)
    store(column + step, values[1], LANES)
    store(column + 2 * step, values[2], LANES)
    store(column + 3 * step, values[3], LANES)


@helper
def _output_row(places: Floats, step: int, sign: float) -> Line:
    """Two pixels from three rows of places, of which the middle one counts with `sign`."""
    m0 = _column_sum(places, 4 * step, sign)
    m1 = _column_sum(places + step, 4 * step, sign)
    m2 = _column_sum(places + 2 * step, 4 * step, sign)
    m3 = _column_sum(places + 3 * step, 4 * step, sign)
    return m0 + m1 + m2, m1 - m2 + m3


@helper
def _column_sum(column: Floats, step: int, sign: float) -> Vector:
    return load(column, LANES) + load(column + step, LANES) * sign + load(column + 2 * step, LANES)
