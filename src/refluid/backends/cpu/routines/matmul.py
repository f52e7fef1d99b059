"""Matmuls.

The right factor is packed: cut into panels of PANEL columns, each stored row after row, so that
the panel of column `n` starts at `n * depth`. Parameters called `_row` and `_step` are the strides
between a matrix's rows and along them.
"""

from collections.abc import Callable

from refluid.backends.cpu.jit.launch import BLOCK, BLOCK_DEPTH, ROW_TILE
from refluid.backends.cpu.jit.microkernel import (
    PANEL,
    TILE_PANELS,
    TILE_ROWS,
    multiply_tile,
    transpose_square,
)
from refluid.backends.cpu.jit.streaming import multiply_floats
from refluid.backends.cpu.jit.toolchain import Floats, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, load, prefetch, store
from refluid.backends.cpu.routines.functions import activate, clear
from refluid.backends.cpu.routines.gelu import gelu, gelu_tanh

_GELU = 4  # as in ACTIVATION_CODES
_STREAMED_ROWS, _STREAMED_DEPTH = 192, 384
ROWS_AHEAD = 8  # The processor does not foresee reads from one row to the next.
_CACHE_LINE = 16  # floats


@routine
def pack(
    scratch: Floats, panels: Floats, b: Floats, b_row: int, b_step: int, depth: int, width: int
) -> None:
    """Pack a matrix that has a stride of 1 along one of its axes."""
    if b_step == 1:
        for k in range(depth):
            for n in range(0, width, LANES):
                prefetch(b + ((k + ROWS_AHEAD) * b_row + n))
                line = load(b + (k * b_row + n), width - n)
                store(panels + (_start(n, depth) + k * PANEL), line, LANES)
        return
    for n in range(0, width, LANES):
        target, source = panels + _start(n, depth), b + n * b_step
        squared = depth - depth % LANES if n + LANES <= width else 0
        for k in range(0, squared, LANES):
            for lane in range(LANES):
                prefetch(source + ((LANES + lane) * b_step + k))
            transpose_square(target + k * PANEL, source + k, b_step)
        for k in range(squared, depth):
            store(target + k * PANEL, 0.0, LANES)
            for lane in range(min(LANES, width - n)):
                target[k * PANEL + lane] = source[lane * b_step + k]


@helper
def _start(column: int, depth: int) -> int:
    return (column - column % PANEL) * depth + column % PANEL


@routine
def multiply_block(
    scratch: Floats,
    c: Floats,
    c_row: int,
    a: Floats,
    a_row: int,
    a_step: int,
    panels: Floats,
    panel_depth: int,
    initial: Floats,
    initial_row: int,
    rows: int,
    depth: int,
    width: int,
) -> None:
    """`c = initial + a @ panels`, for panels that fit the second-level cache."""
    tall = _even_share(rows, TILE_ROWS, 1)  # A tile of one row would wait for memory.
    widest = TILE_PANELS[tall - 1] * PANEL  # Several panels only where one tile has all the rows.
    for m in range(0, rows, tall):
        n = 0
        while n < width:
            wide = widest if n + widest <= width else min(PANEL, width - n)
            multiply_tile(
                c + (m * c_row + n),
                c_row,
                a + m * a_row,
                a_row,
                a_step,
                panels + n * panel_depth,
                PANEL * panel_depth,
                initial + (m * initial_row + n),
                initial_row,
                min(tall, rows - m),
                depth,
                wide,
            )
            n += wide


def streaming_matmul(multiply_streaming_tile: Callable[..., None]) -> Callable[..., None]:
    """`multiply` for panels that no cache holds. It reads them in order, and prefetches."""

    @helper
    def stream(
        scratch: Floats,
        c: Floats,
        c_row: int,
        a: Floats,
        a_row: int,
        a_step: int,
        panels: Floats,
        initial: Floats,
        initial_row: int,
        rows: int,
        depth: int,
        width: int,
        activation: int,
    ) -> None:
        clear(scratch, PANEL)
        block_rows = _even_share(rows, _STREAMED_ROWS, 1)
        block_depth = _even_share(depth, _STREAMED_DEPTH, 1)
        for top in range(0, rows, block_rows):
            tall = min(block_rows, rows - top)
            tiles = (tall + TILE_ROWS - 1) // TILE_ROWS
            # Each tile prefetches its share of the next block.
            ahead = min(_CACHE_LINE, (PANEL + tiles - 1) // tiles)
            for n in range(0, width, PANEL):
                wide = min(PANEL, width - n)
                for k in range(0, depth, block_depth):
                    deep, block = min(block_depth, depth - k), panels + (n * depth + k * PANEL)
                    start, start_row = c + n, c_row
                    if k == 0:
                        start, start_row = (initial + n, initial_row) if initial else (scratch, 0)
                    for tile in range(tiles):
                        m = top + tall * tile // tiles
                        multiply_streaming_tile(
                            c + (m * c_row + n),
                            c_row,
                            a + (m * a_row + k * a_step),
                            a_row,
                            a_step,
                            block,
                            start + m * start_row,
                            start_row,
                            block + deep * (PANEL + tile * ahead),
                            ahead,
                            top + tall * (tile + 1) // tiles - m,
                            deep,
                            wide,
                        )
                if activation:
                    _activate(scratch, c + (top * c_row + n), c_row, tall, wide, activation)

    return stream


_stream = streaming_matmul(multiply_floats)


@routine
def multiply(
    scratch: Floats,
    c: Floats,
    c_row: int,
    a: Floats,
    a_row: int,
    a_step: int,
    b: Floats,
    b_row: int,
    b_step: int,
    initial: Floats,
    initial_row: int,
    rows: int,
    depth: int,
    width: int,
    activation: int,
) -> None:
    """`c = activation(initial + a @ b)`. A `b_step` of 0 says that `b` is already packed.

    `initial` is null, or a bias with an `initial_row` of 0, or a matrix, which may be `c` itself.
    """
    # A few rows use the panels faster than anything can fetch them.
    is_large = depth * width > BLOCK and rows > 2 * TILE_ROWS
    if is_large and not b_step and a_step == 1 and (width >= 4 * PANEL or width % PANEL == 0):
        _stream(
            scratch, c, c_row, a, a_row, 1, b, initial, initial_row, rows, depth, width, activation
        )
        return
    block_depth = _even_share(depth, BLOCK_DEPTH, LANES)
    block_width = _even_share(width, BLOCK // max(block_depth, 64) // PANEL * PANEL, PANEL)
    tile = scratch + BLOCK
    zeros = tile + ROW_TILE * BLOCK_DEPTH
    if not initial:
        clear(zeros, min(block_width, width))
    for n in range(0, width, block_width):
        wide = min(block_width, width - n)
        for k in range(0, depth, block_depth):
            deep = min(block_depth, depth - k)
            panels, panel_depth = b + (n * depth + k * PANEL), depth
            if b_step:
                panels, panel_depth = scratch, deep
                pack(scratch, panels, b + (k * b_row + n * b_step), b_row, b_step, deep, wide)
            start, start_row = c + n, c_row
            if k == 0:
                start, start_row = (initial + n, initial_row) if initial else (zeros, 0)
            for m in range(0, rows, ROW_TILE):
                tall = min(ROW_TILE, rows - m)
                out, left = c + (m * c_row + n), a + (m * a_row + k * a_step)
                left_step = 1
                if a_step != 1:
                    _gather_tile(tile, left, a_step, tall, deep)
                    left, left_step = tile, ROW_TILE
                multiply_block(
                    scratch,
                    out,
                    c_row,
                    left,
                    a_row,
                    left_step,
                    panels,
                    panel_depth,
                    start + m * start_row,
                    start_row,
                    tall,
                    deep,
                    wide,
                )
                if activation and k + deep == depth:
                    _activate(scratch, out, c_row, tall, wide, activation)


@routine
def multiply_part(
    scratch: Floats,
    top: int,
    tall: int,
    left: int,
    wide: int,
    c: Floats,
    c_row: int,
    a: Floats,
    a_row: int,
    a_step: int,
    b: Floats,
    b_row: int,
    b_step: int,
    initial: Floats,
    initial_row: int,
    depth: int,
    activation: int,
) -> None:
    """`multiply`, for `tall` rows from `top` and `wide` columns from `left`."""
    c, a, b = c + (top * c_row + left), a + top * a_row, b + left * (b_step if b_step else depth)
    if initial:
        initial = initial + (top * initial_row + left)
    multiply(
        scratch,
        c,
        c_row,
        a,
        a_row,
        a_step,
        b,
        b_row,
        b_step,
        initial,
        initial_row,
        tall,
        depth,
        wide,
        activation,
    )


@helper
def _even_share(total: int, most: int, multiple: int) -> int:
    """The size of the fewest equal parts of at most `most`, rounded up to a multiple."""
    parts = (total + most - 1) // most
    return (total + parts * multiple - 1) // (parts * multiple) * multiple


@helper
def _gather_tile(tile: Floats, a: Floats, a_step: int, rows: int, depth: int) -> None:
    """Copy rows of a transposed matrix together: in place, they would evict one another."""
    for k in range(depth):
        for m in range(0, rows, LANES):
            prefetch(a + ((k + 2 * ROWS_AHEAD) * a_step + m))
            store(tile + (k * ROW_TILE + m), load(a + (k * a_step + m), rows - m), LANES)


@routine
def _activate(
    scratch: Floats, c: Floats, c_row: int, rows: int, width: int, activation: int
) -> None:
    for m in range(rows):
        for n in range(0, width, LANES):
            x = load(c + (m * c_row + n), width - n)
            if activation < _GELU:
                x = activate(x, activation)
            else:
                x = gelu(x) if activation == _GELU else gelu_tanh(x)
            store(c + (m * c_row + n), x, width - n)


@helper
def apply_weight(
    scratch: Floats,
    c: Floats,
    a: Floats,
    stride: int,
    panels: Floats,
    initial: Floats,
    initial_row: int,
    rows: int,
    depth: int,
    width: int,
) -> None:
    """`c = initial + a @ panels`, where `c` and `a` have the same stride between rows."""
    if depth * width <= BLOCK:
        if not initial:
            initial, initial_row = c, stride
            for m in range(rows):
                clear(c + m * stride, width)
        multiply_block(
            scratch,
            c,
            stride,
            a,
            stride,
            1,
            panels,
            depth,
            initial,
            initial_row,
            rows,
            depth,
            width,
        )
        return
    multiply(
        scratch, c, stride, a, stride, 1, panels, 0, 0, initial, initial_row, rows, depth, width, 0
    )
