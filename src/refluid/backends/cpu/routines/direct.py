"""Direct convolution of images with their channels last.

For a block of output pixels, a table says where each tap of each window reads: in the image, or
in a row of zeros. So padding, strides and dilations cost nothing in the tiles, and no image is
unfolded. The filters are panels of [taps, depth, panel_width], each for some outputs of one group.
"""

import math
from collections.abc import Callable
from typing import Any

from refluid.backends.cpu.jit.conv_codes import PRELU, SPARE_ROWS
from refluid.backends.cpu.jit.conv_tiles import (
    TILE_WIDTH,
    dense_tile,
    depthwise_tile,
    paired_tile,
    tile_height,
)
from refluid.backends.cpu.jit.toolchain import Floats, Words, routine
from refluid.backends.cpu.jit.vectors import address_of, as_floats, as_words, null
from refluid.backends.cpu.routines.epilogues import activate
from refluid.backends.cpu.routines.functions import clear


def define(module: str, name: str, tile: Callable[..., Any], per_channel: bool = False) -> None:
    def convolve(
        scratch: Floats,
        wanted: Words,
        first: int,
        last: int,
        block: int,
        first_panel: int,
        last_panel: int,
        x: Floats,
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
        panels: Floats,
        panel_width: int,
        depth: int,
        group_outputs: int,
        taps_at_once: int,
        out: Floats,
        height: int,
        width: int,
        out_image: int,
        out_row: int,
        out_pixel: int,
        cold: int,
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
        """Pixels `first` to `last`, counted along rows, unless `wanted` points at a zero."""
        if wanted and not wanted[0]:
            return
        taps, line = window_height * window_width, block + SPARE_ROWS
        places = as_words(scratch)
        tops, lefts, corners = places + line, places + 2 * line, places + 3 * line
        sources = places + 4 * line
        zeros = as_floats(sources + taps * line)
        clear(zeros, max(x_pixel, depth))
        panels_per_group = (group_outputs + panel_width - 1) // panel_width
        image, row, column = first // (height * width), first // width % height, first % width
        for start in range(first, last, block):
            count, done = min(block, last - start), 0
            while done < count:
                run, top = min(count - done, width - column), row * stride_y - pad_top
                corner = address_of(x + (image * x_height + top) * x_width * x_pixel)
                place = image * out_image + row * out_row
                for i in range(run):
                    left = (column + i) * stride_x - pad_left
                    tops[done + i], lefts[done + i] = top, left
                    corners[done + i] = corner + 4 * left * x_pixel
                    places[done + i] = place + (column + i) * out_pixel
                done, column = done + run, column + run
                if column == width:
                    row, column = row + 1, 0
                    if row == height:
                        image, row = image + 1, 0
            for i in range(count, count + SPARE_ROWS):
                tops[i] = -(1 << 40)
            entries, outside = sources, address_of(zeros)
            for down in range(0, window_height * dilation_y, dilation_y):
                for across in range(0, window_width * dilation_x, dilation_x):
                    offset = 4 * (down * x_width + across) * x_pixel
                    for i in range(count + SPARE_ROWS):
                        y, z, source = tops[i] + down, lefts[i] + across, corners[i] + offset
                        inside = (y | z | (x_height - 1 - y) | (x_width - 1 - z)) >= 0
                        entries[i] = source if inside else outside
                    entries = entries + line

            for panel in range(first_panel, last_panel):
                group = panel // panels_per_group
                within = (panel - group * panels_per_group) * panel_width
                begin = group * group_outputs + within
                end = begin + min(panel_width, group_outputs - within)
                for tap in range(0, taps, taps_at_once):
                    some = min(taps_at_once, taps - tap)
                    weights = panels + (panel * taps + tap) * depth * panel_width
                    is_last = tap + some == taps
                    floor, cap = (low, high) if is_last else (-math.inf, math.inf)
                    addend = out if tap else residual
                    for channel in range(begin, end, TILE_WIDTH):
                        columns = min(TILE_WIDTH, end - channel)
                        tall = tile_height(columns)
                        ahead = weights + some * depth * panel_width
                        step = min(16, panel_width * tall // count + 1)
                        for pixel in range(0, count, tall):
                            tile(
                                min(tall, count - pixel),
                                columns,
                                weights + (channel - begin),
                                panel_width,
                                ahead,
                                step,
                                sources + (tap * line + pixel),
                                line,
                                some,
                                channel if per_channel else group * depth,
                                depth,
                                out + channel,
                                places + pixel,
                                addend + channel if addend else null(),
                                bias + channel if bias and not tap else null(),
                                floor,
                                cap,
                                cold,
                            )
                            ahead = ahead + some * depth * step
                if code or last_addend:
                    # Pixels that have no gaps between them are one long row, which fills vectors.
                    flat = end - begin == out_pixel and out_row == width * out_pixel
                    rows, stop = (1, count * end) if flat and code != PRELU else (count, end)
                    activate(out, places, rows, begin, stop, code, a, b, c, slopes, last_addend)

    convolve.__module__, convolve.__name__ = module, name
    routine(convolve)


define(__name__, "dense", dense_tile)
define(__name__, "paired", paired_tile)
define(__name__, "depthwise", depthwise_tile, per_channel=True)
