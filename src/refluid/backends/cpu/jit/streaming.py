"""A matmul's innermost loops for a right factor that comes from main memory.

They always compute whole panels, which leaves few shapes of tile to compile.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from refluid.backends.cpu.jit.microkernel import (
    PANEL,
    TILE_ROWS,
    TILE_VECTORS,
    MultiplyAdd,
    emit_results,
    emit_sums,
    multiply_add_floats,
)
from refluid.backends.cpu.jit.toolchain import WORD, Builder, floats, invoke
from refluid.backends.cpu.jit.vectors import (
    INT,
    LANES,
    intrinsic,
)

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
    def prefetch(index: ir.Value) -> None:
        ahead = builder.gep(tile.ahead, [builder.mul(index, tile.ahead_step)])
        # A locality of 2 asks for the second-level cache.
        invoke(builder, "llvm.prefetch.p0", ir.VoidType(), ahead, INT(0), INT(2), INT(1))

    sums = emit_sums(builder, tile, rows, TILE_VECTORS, multiply_add, each_step=prefetch)
    is_whole = builder.icmp_signed("==", tile.width, WORD(PANEL))
    with builder.if_else(is_whole, likely=True) as (whole, cut):
        with whole:
            emit_results(builder, tile, sums, [None] * TILE_VECTORS)
        with cut:
            counts = [builder.sub(tile.width, WORD(start)) for start in range(0, PANEL, LANES)]
            emit_results(builder, tile, sums, counts)


multiply_floats = streaming_tile(multiply_add_floats)
