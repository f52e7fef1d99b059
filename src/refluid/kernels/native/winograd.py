"""Convolution by 3 by 3 filters with a quarter of the multiplications: Winograd's F(4x4, 3x3).

Images have their channels last. Each 4 by 4 tile of the result comes from a 6 by 6 patch of the
input, which is transformed, multiplied by a matrix at each of its 36 places, and transformed back.
The transforms evaluate at 0, ±√½, ±√2 and infinity, which round far less than whole numbers do.
"""

import math

from refluid.kernels.launch import ALIGNMENT, PRODUCT_SCRATCH
from refluid.kernels.native.functions import clear, rectify
from refluid.kernels.native.products import multiply_block
from refluid.kernels.native.tiles import PANEL
from refluid.kernels.native.toolchain import Floats, helper, routine
from refluid.kernels.native.vectors import LANES, Vector, full, load, store

_NEAR, _FAR = math.sqrt(0.5), math.sqrt(2)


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
    slope: float,
    cap: float,
) -> None:
    """Tiles `first` to `last`, counted along rows. `bias` and `residual` may be null."""
    across, down = (width + 3) // 4, (height + 3) // 4
    # The strides between places and between tiles. A spare vector spreads tiles over the cache.
    patch_step, sum_step = _round_up(inputs, LANES), _round_up(outputs, LANES)
    patch_row, sum_row = 36 * patch_step + LANES, 36 * sum_step + LANES
    zeros = scratch + PRODUCT_SCRATCH
    patches = zeros + sum_step
    sums = patches + at_once * patch_row
    clear(zeros, sum_step)
    for start in range(first, last, at_once):
        count = min(at_once, last - start)
        for index in range(count):
            image, top, left = _corner(start + index, across, down)
            patch, source = patches + index * patch_row, x + image * x_height * x_width * inputs
            _transform_patch(
                patch, patch_step, source, inputs, x_height, x_width, top - pad_top, left - pad_left
            )
        for place in range(36):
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
                _collapse_columns(tile, sum_step)
                for row in range(min(4, height - top)):
                    values = _collapse(tile + 6 * row * sum_step, sum_step)
                    for column in range(min(4, width - left)):
                        at = corner + (row * width + column) * outputs + channel
                        value = values[column] + offset
                        if residual:
                            value = value + load(residual + at, lanes)
                        store(out + at, rectify(value, slope, cap), lanes)


@routine
def correlate(
    scratch: Floats,
    first: int,
    last: int,
    at_once: int,
    sums: Floats,
    x: Floats,
    inputs: int,
    x_height: int,
    x_width: int,
    pad_top: int,
    pad_left: int,
    grad: Floats,
    outputs: int,
    height: int,
    width: int,
) -> None:
    """Add these tiles' share of the transformed filters' gradient to `sums`."""
    across, down = (width + 3) // 4, (height + 3) // 4
    patch_step, panel_step = _round_up(inputs, LANES), at_once * _round_up(outputs, PANEL) + LANES
    patch_row = 36 * patch_step + LANES
    patches = scratch + PRODUCT_SCRATCH
    panels = patches + at_once * patch_row
    for start in range(first, last, at_once):
        count = min(at_once, last - start)
        for index in range(count):
            image, top, left = _corner(start + index, across, down)
            patch, source = patches + index * patch_row, x + image * x_height * x_width * inputs
            _transform_patch(
                patch, patch_step, source, inputs, x_height, x_width, top - pad_top, left - pad_left
            )
            corner = grad + ((image * height + top) * width + left) * outputs
            for channel in range(0, outputs, LANES):
                column = channel % PANEL
                tile = panels + ((channel - column) * at_once + index * PANEL + column)
                for row in range(4):
                    line = corner + (row * width * outputs + channel)
                    lanes = outputs - channel if top + row < height else 0
                    _spread(
                        tile + 6 * row * panel_step,
                        panel_step,
                        _pixel(line, 0, width - left, outputs, lanes),
                        _pixel(line, 1, width - left, outputs, lanes),
                        _pixel(line, 2, width - left, outputs, lanes),
                        _pixel(line, 3, width - left, outputs, lanes),
                    )
                for column in range(6):
                    line = tile + column * panel_step
                    g0, g1, g2, g3, _, _ = _six(line, 6 * panel_step)
                    _spread(line, 6 * panel_step, g0, g1, g2, g3)
        for place in range(36):
            c, a = sums + place * inputs * outputs, patches + place * patch_step
            b = panels + place * panel_step
            multiply_block(
                scratch, c, outputs, a, 1, patch_row, b, at_once, c, outputs, inputs, count, outputs
            )


@helper
def _round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@helper
def _corner(tile: int, across: int, down: int) -> tuple[int, int, int]:
    """A tile's image, and its top and left there."""
    row = tile // across
    image = row // down
    return image, 4 * (row - image * down), 4 * (tile - row * across)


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
        for row in range(6):
            # Loading no lanes reads no memory and gives zeros, which is the padding.
            lanes = channels - channel if 0 <= top + row < height else 0
            line = image + ((top + row) * width * channels + channel)
            _expand(
                patch + (6 * row * step + channel),
                step,
                _pixel(line, left, width, channels, lanes),
                _pixel(line, left + 1, width, channels, lanes),
                _pixel(line, left + 2, width, channels, lanes),
                _pixel(line, left + 3, width, channels, lanes),
                _pixel(line, left + 4, width, channels, lanes),
                _pixel(line, left + 5, width, channels, lanes),
            )
        for column in range(6):
            line = patch + (column * step + channel)
            d0, d1, d2, d3, d4, d5 = _six(line, 6 * step)
            _expand(line, 6 * step, d0, d1, d2, d3, d4, d5)


@helper
def _pixel(line: Floats, column: int, width: int, channels: int, lanes: int) -> Vector:
    return load(line + column * channels, lanes) if lanes and 0 <= column < width else full(0.0)


@helper
def _six(line: Floats, step: int) -> tuple[Vector, ...]:
    return (
        load(line, LANES),
        load(line + step, LANES),
        load(line + 2 * step, LANES),
        load(line + 3 * step, LANES),
        load(line + 4 * step, LANES),
        load(line + 5 * step, LANES),
    )


@helper
def _expand(
    line: Floats, step: int, d0: Vector, d1: Vector, d2: Vector, d3: Vector, d4: Vector, d5: Vector
) -> None:
    """Write the transform of six pixels in a line."""
    near_even, near_odd = d4 - 2.0 * d2, (d3 - 2.0 * d1) * _NEAR
    far_even, far_odd = d4 - 0.5 * d2, (d3 - 0.5 * d1) * _FAR
    at_zero, at_infinity = d0 + d4 - 2.5 * d2, d1 + d5 - 2.5 * d3
    _write_six(line, step, at_zero, near_even, near_odd, far_even, far_odd, at_infinity)


@helper
def _collapse(line: Floats, step: int) -> tuple[Vector, ...]:
    """Four pixels from six places in a line."""
    m0, m1, m2, m3, m4, m5 = _six(line, step)
    near_even, near_odd = m1 + m2, (m1 - m2) * _NEAR
    far_even, far_odd = m3 + m4, (m3 - m4) * _FAR
    return (
        m0 + near_even + far_even,
        near_odd + far_odd,
        0.5 * near_even + 2.0 * far_even,
        m5 + 0.5 * near_odd + 2.0 * far_odd,
    )


@helper
def _spread(line: Floats, step: int, g0: Vector, g1: Vector, g2: Vector, g3: Vector) -> None:
    """The transpose of `_collapse`."""
    near_even, near_odd = g0 + 0.5 * g2, (g1 + 0.5 * g3) * _NEAR
    far_even, far_odd = g0 + 2.0 * g2, (g1 + 2.0 * g3) * _FAR
    _write_six(line, step, g0, near_even, near_odd, far_even, far_odd, g3)


@helper
def _write_six(
    line: Floats,
    step: int,
    at_zero: Vector,
    near_even: Vector,
    near_odd: Vector,
    far_even: Vector,
    far_odd: Vector,
    at_infinity: Vector,
) -> None:
    store(line, at_zero, LANES)
    store(line + step, near_even + near_odd, LANES)
    store(line + 2 * step, near_even - near_odd, LANES)
    store(line + 3 * step, far_even + far_odd, LANES)
    store(line + 4 * step, far_even - far_odd, LANES)
    store(line + 5 * step, at_infinity, LANES)


@helper
def _collapse_columns(tile: Floats, step: int) -> None:
    for column in range(6):
        values = _collapse(tile + column * step, 6 * step)
        for row in range(4):
            store(tile + (6 * row + column) * step, values[row], LANES)
