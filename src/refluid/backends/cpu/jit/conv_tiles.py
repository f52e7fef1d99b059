"""The innermost loops of convolutions, unrolled so that a tile of pixels stays in registers.

A tile's rows are pixels, and its columns are output channels.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from refluid.backends.cpu.jit.conv_codes import CHANNEL_BLOCK
from refluid.backends.cpu.jit.toolchain import WORD, Builder, floats, invoke, words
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
    vector,
)

# For each number of vectors, the numbers of rows that have code, the greatest last.
_HEIGHTS = (
    {1: (4, 8), 2: (2, 4, 6)}
    if ON_X86 and LANES < 16
    else {1: (4, 10), 2: (4, 8), 3: (2, 4, 8), 4: (2, 4, 6)}
)
_BLOCKED_HEIGHTS = _HEIGHTS | ({1: (4, 8, 12), 2: (4, 8, 12)} if len(_HEIGHTS) > 2 else {})
_OUTER_HEIGHTS = {v: options[-2:] for v, options in _HEIGHTS.items()} | (
    {1: (8, 16)} if len(_HEIGHTS) > 2 else {}
)
_PAIRED_HEIGHTS = {1: _HEIGHTS[1], 2: _HEIGHTS[1], 3: _HEIGHTS[2]}
_DEPTHWISE_HEIGHTS: dict[int, tuple[int, ...]] = {
    vectors: (options[0], options[-1]) for vectors, options in _HEIGHTS.items()
}
TILE_WIDTH = max(_HEIGHTS) * LANES

_number = types.int64
Sums = dict[tuple[int, int], ir.Value]


class _Tile(NamedTuple):
    rows: ir.Value
    width: ir.Value
    panel: ir.Value
    panel_row: ir.Value
    # Weights that are needed next, of which each step brings so many floats into the cache.
    ahead: ir.Value
    ahead_step: ir.Value
    # For each tap, where each pixel's input starts. Entries past `rows` are read too.
    sources: ir.Value
    sources_row: ir.Value
    taps: ir.Value
    shift: ir.Value
    depth: ir.Value
    out: ir.Value
    # Where each pixel lies in `out` and in `addend`. That and `bias` may be null.
    places: ir.Value
    addend: ir.Value
    bias: ir.Value
    low: ir.Value
    high: ir.Value
    # Whether `out` and `addend` are far enough away to prefetch.
    cold: ir.Value


class _BlockedTile(NamedTuple):
    rows: ir.Value
    width: ir.Value
    panel: ir.Value
    panel_row: ir.Value
    ahead: ir.Value
    ahead_step: ir.Value
    # The left factor, as [blocks, rows, CHANNEL_BLOCK].
    a: ir.Value
    a_block: ir.Value
    blocks: ir.Value
    out: ir.Value


class _OuterTile(NamedTuple):
    rows: ir.Value
    width: ir.Value
    panel: ir.Value
    panel_row: ir.Value
    ahead: ir.Value
    ahead_step: ir.Value
    # The left factor, transposed.
    a: ir.Value
    a_row: ir.Value
    depth: ir.Value
    out: ir.Value
    out_row: ir.Value
    onto: ir.Value


_AnyTile = _Tile | _BlockedTile | _OuterTile
_PANEL_TYPES = _number, _number, floats, _number, floats, _number
_TILE_TYPES: tuple[Any, ...] = *_PANEL_TYPES, words, *[_number] * 4, floats, words, floats, floats
_TILE_TYPES += vector, vector, _number


def _vectors_in(builder: Builder, width: ir.Value) -> ir.Value:
    return builder.udiv(builder.add(width, WORD(LANES - 1)), WORD(LANES))


def _define_tallest(heights: dict[int, tuple[int, ...]]) -> Callable[..., Any]:
    @intrinsic(_number, _number)
    def tallest(builder: Builder, width: ir.Value) -> ir.Value:
        rows, vectors = WORD(1), _vectors_in(builder, width)
        for count, options in heights.items():
            fits = builder.icmp_signed("==", vectors, WORD(count))
            rows = builder.select(fits, WORD(options[-1]), rows)
        return rows

    return tallest


tile_height, blocked_tile_height = _define_tallest(_HEIGHTS), _define_tallest(_BLOCKED_HEIGHTS)
outer_tile_height = _define_tallest(_OUTER_HEIGHTS)


def _variants(
    builder: Builder, tile: _AnyTile, heights: dict[int, tuple[int, ...]]
) -> Iterator[tuple[int, int, int, Sums]]:
    """Branch to each shape of tile: the fewest and most rows it serves, its vectors and sums."""
    done = builder.append_basic_block()
    key = builder.add(builder.mul(_vectors_in(builder, tile.width), WORD(16)), tile.rows)
    switch = builder.switch(key, done)
    for vectors, options in heights.items():
        for shorter, rows in zip((0, *options), options):
            case = builder.append_basic_block()
            for count in range(shorter + 1, rows + 1):
                switch.add_case(WORD(16 * vectors + count), case)
            builder.position_at_end(case)
            cells = product(range(rows), range(vectors))
            sums = {cell: cgutils.alloca_once_value(builder, FLOATS(None)) for cell in cells}
            yield shorter + 1, rows, vectors, sums
            builder.branch(done)
    builder.position_at_end(done)


def _at(builder: Builder, start: ir.Value, offset: int | ir.Value) -> ir.Value:
    return builder.gep(start, [WORD(offset) if isinstance(offset, int) else offset])


def _advance(builder: Builder, slot: ir.Value, step: ir.Value) -> ir.Value:
    """The pointer in a slot, which moves on."""
    pointer = builder.load(slot)
    builder.store(_at(builder, pointer, step), slot)
    return pointer


@contextmanager
def _repeat(builder: Builder, count: ir.Value) -> Iterator[ir.Value]:
    """A loop that runs at least once."""
    before, body = builder.block, builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(WORD)
    yield index
    following, after = builder.add(index, WORD(1)), builder.append_basic_block()
    index.add_incoming(WORD(0), before)
    index.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("!=", following, count), body, after)
    builder.position_at_end(after)


class _Columns:
    """Reads and writes a tile's vectors, of which the last may be partial."""

    def __init__(self, builder: Builder, width: ir.Value, vectors: int) -> None:
        self.builder, self.last = builder, vectors - 1
        self.count = builder.sub(width, WORD(self.last * LANES))
        limit = spread(builder, builder.trunc(self.count, INT))
        self.mask = builder.icmp_signed("<", INTS([INT(lane) for lane in range(LANES)]), limit)

    def load(self, start: ir.Value, column: int) -> ir.Value:
        builder, address = self.builder, _at(self.builder, start, column * LANES)
        # Only with AVX-512 does a mask cost less than a branch around it.
        if column < self.last or LANES < 16:
            return emit_load(builder, address, None if column < self.last else self.count)
        arguments = builder.bitcast(address, FLOATS.as_pointer()), INT(4), self.mask, FLOATS(None)
        return invoke(builder, f"llvm.masked.load.{SUFFIX}.p0", FLOATS, *arguments)

    def store(self, start: ir.Value, column: int, value: ir.Value) -> None:
        builder, address = self.builder, _at(self.builder, start, column * LANES)
        if column < self.last or LANES < 16:
            emit_store(builder, address, value, None if column < self.last else self.count)
            return
        arguments = value, builder.bitcast(address, FLOATS.as_pointer()), INT(4), self.mask
        invoke(builder, f"llvm.masked.store.{SUFFIX}.p0", ir.VoidType(), *arguments)


def _prefetch_far(builder: Builder, address: ir.Value) -> None:
    """Into the second-level cache."""
    invoke(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT(0), INT(2), INT(1))


prefetch_far = intrinsic(types.void, floats)(_prefetch_far)


def _fma(builder: Builder, a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
    return invoke(builder, f"llvm.fmuladd.{SUFFIX}", FLOATS, a, b, total)


def _accumulate(builder: Builder, slot: ir.Value, value: ir.Value) -> None:
    builder.store(builder.fadd(builder.load(slot), value), slot)


def _outer_products(
    builder: Builder,
    tile: _Tile | _BlockedTile,
    sums: Sums,
    vectors: int,
    multiply: Callable[..., ir.Value],
) -> Callable[[list[ir.Value], ir.Value], None]:
    """What emits a loop along some inputs of each row. Each loop goes on down the panel."""
    panel, ahead = (cgutils.alloca_once_value(builder, each) for each in (tile.panel, tile.ahead))

    def emit(starts: list[ir.Value], depth: ir.Value) -> None:
        with _repeat(builder, depth) as index:
            line = _advance(builder, panel, tile.panel_row)
            b = [emit_load(builder, _at(builder, line, v * LANES)) for v in range(vectors)]
            if vectors > 1:  # Or else loads are the limit.
                _prefetch_far(builder, _advance(builder, ahead, tile.ahead_step))
            for row, start in enumerate(starts):
                factor = spread(builder, builder.load(_at(builder, start, index)))
                for column in range(vectors):
                    slot = sums[row, column]
                    builder.store(multiply(builder, factor, b[column], builder.load(slot)), slot)

    return emit


def _starts(builder: Builder, tile: _Tile, tap: ir.Value, rows: int) -> list[ir.Value]:
    entries = _at(builder, tile.sources, builder.mul(tap, tile.sources_row))
    addresses = (builder.load(_at(builder, entries, row)) for row in range(rows))
    return [_at(builder, builder.inttoptr(each, tile.out.type), tile.shift) for each in addresses]


def _prefetch_results(builder: Builder, tile: _Tile, vectors: int) -> None:
    with (
        builder.if_then(cgutils.is_not_null(builder, tile.cold)),
        _repeat(builder, tile.rows) as row,
    ):
        place = builder.load(_at(builder, tile.places, row))
        absent = cgutils.is_null(builder, tile.addend)
        for start in tile.out, builder.select(absent, tile.out, tile.addend):
            for line in range(0, vectors * LANES, 16):
                emit_prefetch(builder, _at(builder, _at(builder, start, place), line))


def _rows_there_are(builder: Builder, tile: _AnyTile, fewest: int, rows: int) -> Iterator[int]:
    done = builder.append_basic_block()
    for row in range(rows):
        if row >= fewest:
            wanted = builder.append_basic_block()
            builder.cbranch(builder.icmp_signed(">", tile.rows, WORD(row)), wanted, done)
            builder.position_at_end(wanted)
        yield row
    builder.branch(done)
    builder.position_at_end(done)


def _finish(
    builder: Builder, tile: _Tile, sums: Sums, fewest: int, rows: int, vectors: int
) -> None:
    """Store `clip(sums + addend)`. A NaN stays."""
    columns = _Columns(builder, tile.width, vectors)
    for row in _rows_there_are(builder, tile, fewest, rows):
        place = builder.load(_at(builder, tile.places, row))
        with builder.if_then(cgutils.is_not_null(builder, tile.addend)):
            for column in range(vectors):
                addend = columns.load(_at(builder, tile.addend, place), column)
                _accumulate(builder, sums[row, column], addend)
        for column in range(vectors):
            value = builder.load(sums[row, column])
            value = builder.select(builder.fcmp_ordered(">", tile.low, value), tile.low, value)
            value = builder.select(builder.fcmp_ordered("<", tile.high, value), tile.high, value)
            columns.store(_at(builder, tile.out, place), column, value)


def _start_at_bias(builder: Builder, tile: _Tile, sums: Sums, rows: int, vectors: int) -> None:
    with builder.if_then(cgutils.is_not_null(builder, tile.bias)):
        columns = _Columns(builder, tile.width, vectors)
        for column in range(vectors):
            bias = columns.load(tile.bias, column)
            for row in range(rows):
                builder.store(bias, sums[row, column])


def define_dense_tile(multiply: Callable[..., ir.Value]) -> Callable[..., Any]:
    @intrinsic(types.void, *_TILE_TYPES)
    def dense(builder: Builder, *values: ir.Value) -> None:
        tile = _Tile(*values)
        for fewest, rows, vectors, sums in _variants(builder, tile, _HEIGHTS):
            _prefetch_results(builder, tile, vectors)
            _start_at_bias(builder, tile, sums, rows, vectors)
            along = _outer_products(builder, tile, sums, vectors, multiply)
            with _repeat(builder, tile.taps) as tap:
                along(_starts(builder, tile, tap, rows), tile.depth)
            _finish(builder, tile, sums, fewest, rows, vectors)

    return dense


dense_tile = define_dense_tile(_fma)


@intrinsic(types.void, *_TILE_TYPES)
def paired_tile(builder: Builder, *values: ir.Value) -> None:
    """For outputs that fill half a vector. Neighboring lanes sum an even and an odd input."""
    tile, pair = _Tile(*values), ir.DoubleType()
    doubled = tile._replace(width=builder.shl(tile.width, WORD(1)))
    evens, odds = (INTS([INT(2 * lane + odd) for lane in range(LANES)]) for odd in (0, 1))
    for fewest, rows, vectors, halves in _variants(builder, doubled, _PAIRED_HEIGHTS):
        _prefetch_results(builder, tile, whole := (vectors + 1) // 2)
        panel = cgutils.alloca_once_value(builder, tile.panel)
        with _repeat(builder, tile.taps) as tap:
            starts = _starts(builder, tile, tap, rows)
            with _repeat(builder, builder.lshr(tile.depth, WORD(1))) as index:
                line = _advance(builder, panel, builder.shl(tile.panel_row, WORD(1)))
                b = [emit_load(builder, _at(builder, line, v * LANES)) for v in range(vectors)]
                for (row, column), slot in halves.items():
                    source = _at(builder, builder.bitcast(starts[row], pair.as_pointer()), index)
                    single = ir.VectorType(pair, LANES // 2)(None)
                    single = builder.insert_element(single, builder.load(source, align=4), INT(0))
                    a = builder.shuffle_vector(single, single, ir.VectorType(INT, LANES // 2)(None))
                    total = _fma(builder, builder.bitcast(a, FLOATS), b[column], builder.load(slot))
                    builder.store(total, slot)
        cells = product(range(rows), range(whole))
        sums = {cell: cgutils.alloca_once_value(builder, FLOATS(None)) for cell in cells}
        _start_at_bias(builder, tile, sums, rows, whole)
        for (row, column), slot in sums.items():
            two = [builder.load(halves[row, min(2 * column + i, vectors - 1)]) for i in (0, 1)]
            for lanes in evens, odds:
                _accumulate(builder, slot, builder.shuffle_vector(*two, lanes))
        _finish(builder, tile, sums, fewest, rows, whole)


@intrinsic(types.void, *_TILE_TYPES)
def depthwise_tile(builder: Builder, *values: ir.Value) -> None:
    """Each column reads its own channel, and the panel has a row for each tap."""
    tile = _Tile(*values)
    for fewest, rows, vectors, sums in _variants(builder, tile, _DEPTHWISE_HEIGHTS):
        _start_at_bias(builder, tile, sums, rows, vectors)
        columns = _Columns(builder, tile.width, vectors)
        with _repeat(builder, tile.taps) as tap:
            line = _at(builder, tile.panel, builder.mul(tap, tile.panel_row))
            b = [emit_load(builder, _at(builder, line, v * LANES)) for v in range(vectors)]
            for row, start in enumerate(_starts(builder, tile, tap, rows)):
                for column in range(vectors):
                    slot, a = sums[row, column], columns.load(start, column)
                    builder.store(_fma(builder, a, b[column], builder.load(slot)), slot)
        _finish(builder, tile, sums, fewest, rows, vectors)


@intrinsic(types.void, *_PANEL_TYPES, floats, _number, _number, floats)
def blocked_tile(builder: Builder, *values: ir.Value) -> None:
    """`out = a @ panel`, with the panel's stride. It reads and writes up to 3 rows too many."""
    tile = _BlockedTile(*values)
    for _, rows, vectors, sums in _variants(builder, tile, _BLOCKED_HEIGHTS):
        along = _outer_products(builder, tile, sums, vectors, _fma)
        with _repeat(builder, tile.blocks) as block:
            a = _at(builder, tile.a, builder.mul(block, tile.a_block))
            starts = [_at(builder, a, row * CHANNEL_BLOCK) for row in range(rows)]
            along(starts, WORD(CHANNEL_BLOCK))
        for (row, column), slot in sums.items():
            line = _at(builder, tile.out, builder.mul(tile.panel_row, WORD(row)))
            emit_store(builder, _at(builder, line, column * LANES), builder.load(slot))


@intrinsic(types.void, *_PANEL_TYPES, floats, _number, _number, floats, _number, _number)
def outer_tile(builder: Builder, *values: ir.Value) -> None:
    """`out = a.T @ panel`, or `+=` with `onto`. It reads up to 15 columns of `a` too many."""
    tile = _OuterTile(*values)
    for fewest, rows, vectors, sums in _variants(builder, tile, _OUTER_HEIGHTS):
        lines = [_at(builder, tile.out, builder.mul(tile.out_row, WORD(n))) for n in range(rows)]
        for line, column in product(lines, range(0, vectors * LANES, 16)):
            emit_prefetch(builder, _at(builder, line, column))
        with _repeat(builder, tile.depth) as index:
            steps = (tile.a, tile.a_row), (tile.panel, tile.panel_row), tile[4:6]
            a, line, ahead = (_at(builder, at, builder.mul(index, step)) for at, step in steps)
            _prefetch_far(builder, ahead)
            b = [emit_load(builder, _at(builder, line, v * LANES)) for v in range(vectors)]
            for (row, column), slot in sums.items():
                factor = spread(builder, builder.load(_at(builder, a, row)))
                builder.store(_fma(builder, factor, b[column], builder.load(slot)), slot)
        columns = _Columns(builder, tile.width, vectors)
        for row in _rows_there_are(builder, tile, fewest, rows):
            with builder.if_then(cgutils.is_not_null(builder, tile.onto)):
                for column in range(vectors):
                    _accumulate(builder, sums[row, column], columns.load(lines[row], column))
            for column in range(vectors):
                columns.store(lines[row], column, builder.load(sums[row, column]))
