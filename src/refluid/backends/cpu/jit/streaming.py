"""A matmul's innermost loops for a right factor that comes from main memory.

They always compute whole panels, which leaves few shapes of tile to compile.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from refluid.backends.cpu.jit.microkernel import PANEL, TILE_ROWS, TILE_VECTORS
from refluid.backends.cpu.jit.toolchain import WORD, Builder, floats, invoke
from refluid.backends.cpu.jit.vectors import (
    FLOATS,
    INT,
    LANES,
    SUFFIX,
    emit_load,
    emit_prefetch,
    emit_store,
    intrinsic,
    spread,
)

# Emits `a * b + total`, given the builder and those three vectors.
MultiplyAdd = Callable[[Builder, ir.Value, ir.Value, ir.Value], ir.Value]

_number = types.int64


class _Tile(NamedTuple):
    c: ir.Value
    c_row: ir.Value
    a: ir.Value
    a_row: ir.Value
    a_step: ir.Value
    panel: ir.Value
    initial: ir.Value
    initial_row: ir.Value
    # Each step along the depth prefetches from here, and moves on by `ahead_step` floats.
    ahead: ir.Value
    ahead_step: ir.Value
    rows: ir.Value
    depth: ir.Value
    width: ir.Value


def streaming_tile(multiply_add: MultiplyAdd) -> Callable[..., Any]:
    """The intrinsic for `c = initial + a @ panel`, on at most TILE_ROWS rows. See `_Tile`."""
    parameters = floats, _number, floats, _number, _number, floats, floats, _number, floats
    return intrinsic(types.void, *parameters, *[_number] * 4)(partial(_emit_tiles, multiply_add))


def _emit_tiles(multiply_add: MultiplyAdd, builder: Builder, *values: ir.Value) -> None:
    tile, done = _Tile(*values), builder.append_basic_block()
    switch = builder.switch(tile.rows, done)
    for rows in range(1, TILE_ROWS + 1):
        case = builder.append_basic_block()
        switch.add_case(WORD(rows), case)
        builder.position_at_end(case)
        _emit_tile(multiply_add, builder, tile, rows)
        builder.branch(done)
    builder.position_at_end(done)


def _emit_tile(multiply_add: MultiplyAdd, builder: Builder, tile: _Tile, rows: int) -> None:
    def at(matrix: ir.Value, stride: ir.Value, row: int, column: int) -> ir.Value:
        offset = builder.add(builder.mul(stride, WORD(row)), WORD(column * LANES))
        return builder.gep(matrix, [offset])

    cells = list(product(range(rows), range(TILE_VECTORS)))
    sums = {cell: cgutils.alloca_once_value(builder, FLOATS(None)) for cell in cells}
    for cell in cells:
        emit_prefetch(builder, at(tile.c, tile.c_row, *cell))

    with cgutils.for_range(builder, tile.depth) as loop:
        ahead = builder.gep(tile.ahead, [builder.mul(loop.index, tile.ahead_step)])
        # A locality of 2 asks for the second-level cache.
        invoke(builder, "llvm.prefetch.p0", ir.VoidType(), ahead, INT(0), INT(2), INT(1))
        a = builder.gep(tile.a, [builder.mul(loop.index, tile.a_step)])
        line = builder.gep(tile.panel, [builder.mul(loop.index, WORD(PANEL))])
        b = [emit_load(builder, at(line, WORD(0), 0, column)) for column in range(TILE_VECTORS)]
        for row in range(rows):
            factor = spread(builder, builder.load(at(a, tile.a_row, row, 0)))
            for column in range(TILE_VECTORS):
                total = multiply_add(builder, factor, b[column], builder.load(sums[row, column]))
                builder.store(total, sums[row, column])

    def finish(counts: list[ir.Value | None]) -> None:
        for row, column in cells:
            initial = at(tile.initial, tile.initial_row, row, column)
            total = builder.load(sums[row, column])
            total = builder.fadd(total, emit_load(builder, initial, counts[column]))
            emit_store(builder, at(tile.c, tile.c_row, row, column), total, counts[column])

    is_whole = builder.icmp_signed("==", tile.width, WORD(PANEL))
    with builder.if_else(is_whole, likely=True) as (whole, cut):
        with whole:
            finish([None] * TILE_VECTORS)
        with cut:
            finish([builder.sub(tile.width, WORD(start)) for start in range(0, PANEL, LANES)])


multiply_floats = streaming_tile(
    lambda builder, *terms: invoke(builder, f"llvm.fmuladd.{SUFFIX}", FLOATS, *terms)
)
