"""The innermost loops of a matmul, unrolled so that a tile of the result stays in registers."""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from refluid.backends.cpu.jit.toolchain import WORD, Builder, floats, invoke
from refluid.backends.cpu.jit.vectors import (
    FLOATS,
    INT,
    INTS,
    LANES,
    ON_X86,
    SUFFIX,
    emit_load,
    emit_prefetch,
    emit_store,
    intrinsic,
    spread,
)

# AVX-512 and ARM have 32 vector registers, and older x86 has 16. A tile takes three quarters.
TILE_ROWS = 6
TILE_VECTORS = 2 if ON_X86 and LANES < 16 else 4
PANEL = TILE_VECTORS * LANES
# Two multiply-adds start on each cycle and take four, so a tile with fewer sums leaves them idle.
LEAST_SUMS = 8

_number, _NO_STEP = types.int64, WORD(0)
# Emits `a * b + total`, given the builder and those three vectors.
MultiplyAdd = Callable[[Builder, ir.Value, ir.Value, ir.Value], ir.Value]
# Where each vector of a tile is summed, by row and column.
Sums = dict[tuple[int, int], ir.Value]


class _Tile(NamedTuple):
    c: ir.Value
    c_row: ir.Value
    a: ir.Value
    a_row: ir.Value
    a_step: ir.Value
    panel: ir.Value
    panel_step: ir.Value
    initial: ir.Value
    initial_row: ir.Value
    rows: ir.Value
    depth: ir.Value
    width: ir.Value


# By a tile's rows, less one: how many panels give it enough sums.
TILE_PANELS = tuple(-(-LEAST_SUMS // (rows * TILE_VECTORS)) for rows in range(1, TILE_ROWS + 1))


@intrinsic(
    types.void, floats, _number, floats, _number, _number, floats, _number, floats, *[_number] * 4
)
def multiply_tile(builder: Builder, *values: ir.Value) -> None:
    """`c = initial + a @ panel`, on at most TILE_ROWS rows. See `_Tile`.

    The width is at most PANEL, or exactly that of the rows' TILE_PANELS.
    """
    tile = _Tile(*values)
    vectors = builder.udiv(builder.add(tile.width, WORD(LANES - 1)), WORD(LANES))
    done = builder.append_basic_block()
    switch = builder.switch(builder.add(builder.mul(vectors, WORD(TILE_ROWS)), tile.rows), done)
    for rows, panels in enumerate(TILE_PANELS, 1):
        for columns in sorted({*range(1, TILE_VECTORS + 1), panels * TILE_VECTORS}):
            case = builder.append_basic_block()
            switch.add_case(WORD(columns * TILE_ROWS + rows), case)
            builder.position_at_end(case)
            _emit_tile(builder, tile, rows, columns)
            builder.branch(done)
    builder.position_at_end(done)


def _emit_tile(builder: Builder, tile: _Tile, rows: int, vectors: int) -> None:
    sums = emit_sums(builder, tile, rows, vectors, multiply_add_floats, tile.panel_step)
    counts = [*[None] * (vectors - 1), builder.sub(tile.width, WORD((vectors - 1) * LANES))]
    emit_results(builder, tile, sums, counts)


def multiply_add_floats(builder: Builder, *terms: ir.Value) -> ir.Value:
    return invoke(builder, f"llvm.fmuladd.{SUFFIX}", FLOATS, *terms)


def _at(builder: Builder, matrix: ir.Value, stride: ir.Value, row: int, column: int) -> ir.Value:
    offset = builder.add(builder.mul(stride, WORD(row)), WORD(column * LANES))
    return builder.gep(matrix, [offset])


def emit_sums(
    builder: Builder,
    tile: Any,
    rows: int,
    vectors: int,
    multiply_add: MultiplyAdd,
    panel_step: ir.Value = _NO_STEP,
    each_step: Callable[[ir.Value], object] = lambda index: None,
) -> Sums:
    """The loop along the depth, for anything with the fields of a `_Tile`."""
    cells = list(product(range(rows), range(vectors)))
    sums = {cell: cgutils.alloca_once_value(builder, FLOATS(None)) for cell in cells}
    for cell in cells:
        emit_prefetch(builder, _at(builder, tile.c, tile.c_row, *cell))
    with cgutils.for_range(builder, tile.depth) as loop:
        each_step(loop.index)
        a = builder.gep(tile.a, [builder.mul(loop.index, tile.a_step)])
        line = builder.gep(tile.panel, [builder.mul(loop.index, WORD(PANEL))])
        places = (_at(builder, line, panel_step, *divmod(n, TILE_VECTORS)) for n in range(vectors))
        b = [emit_load(builder, place) for place in places]
        for row in range(rows):
            factor = spread(builder, builder.load(_at(builder, a, tile.a_row, row, 0)))
            for column in range(vectors):
                total = multiply_add(builder, factor, b[column], builder.load(sums[row, column]))
                builder.store(total, sums[row, column])
    return sums


def emit_results(builder: Builder, tile: Any, sums: Sums, counts: list[ir.Value | None]) -> None:
    """`c = initial + sums`, in so many lanes of each vector, or all for None."""
    for (row, column), cell in sums.items():
        initial = _at(builder, tile.initial, tile.initial_row, row, column)
        total = builder.fadd(builder.load(cell), emit_load(builder, initial, counts[column]))
        emit_store(builder, _at(builder, tile.c, tile.c_row, row, column), total, counts[column])


@intrinsic(types.void, floats, floats, _number)
def transpose_square(builder: Builder, panel: ir.Value, source: ir.Value, stride: ir.Value) -> None:
    """Write a square of LANES by LANES values into a panel, transposed."""
    half = LANES // 2
    lines = [
        emit_load(builder, builder.gep(source, [builder.mul(stride, WORD(row))]))
        for row in range(LANES)
    ]
    zips = [
        INTS([INT(start + lane // 2 + lane % 2 * LANES) for lane in range(LANES)])
        for start in (0, half)
    ]
    # Each round of interleaving moves one bit of the row number into the lane number.
    for _ in range(half.bit_length()):
        pairs = zip(lines[:half], lines[half:])
        lines = [builder.shuffle_vector(*pair, order) for pair in pairs for order in zips]
    for row, line in enumerate(lines):
        emit_store(builder, builder.gep(panel, [WORD(row * PANEL)]), line)
