"""Operators on rows that are cut into sequences."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refluid.export.onnx.converters.table import converts
from refluid.export.onnx.sequences import Sequences, picked, with_filler
from refluid.export.onnx.symbols import Symbol
from refluid.ir import VarType


def _regrouped(rows: Symbol, like: Symbol, innermost: Sequences) -> Symbol:
    return replace(rows, lod=(*like.lod[:-1], innermost))


def _runs(rows: Symbol, starts: Symbol, level: Sequences) -> Symbol:
    """Sequences of the level's lengths, each read from its own start."""
    return rows.take(starts.take(level.segment_ids) + level.positions)


def batch_of(x: Symbol, lengths: Symbol) -> tuple[Symbol, Sequences]:
    """The rows and the sequences of a padded batch of [sequences, steps, ...]."""
    level = Sequences(lengths.cast("int64").reshape(-1))
    starts = level.count.counting() * x.sizes(1, 2)
    return _runs(x.reshape(-1, x.sizes(2)), starts, level), level


@converts()
def sequence_pool(x: Symbol, *, pooltype: str, pad_value: float) -> Symbol:
    level = x.lod[-1]
    lengths = level.lengths.unsqueeze(*range(1, x.rank))
    if pooltype in ("FIRST", "LAST"):
        chosen = level.starts if pooltype == "FIRST" else level.ends - 1
        out = with_filler(x, 0).take(chosen)
    elif pooltype == "MAX":
        out = level.padded(x, -np.inf).reduce("Max", 0)
    else:
        out = level.padded(x).reduce("Sum", 0)
    if pooltype in ("AVERAGE", "SQRT"):
        counts = lengths.op("Max", 1).cast(x.dtype)
        out = out / (counts if pooltype == "AVERAGE" else counts.op("Sqrt"))
    return out.kept_where(lengths > 0, pad_value)


@converts()
def sequence_softmax(x: Symbol) -> Symbol:
    level = x.lod[-1]
    return level.unpadded(level.padded(x, -np.inf).op("Softmax", axis=0))


def _windows(
    rows: Symbol, level: Sequences, start: int, length: int, filler: Symbol | float = 0
) -> Symbol:
    """Each row's neighbours, as [rows, length, ...]. A Symbol holds a filler for each overhang."""
    shifts = rows.builder.integers(*range(start, start + length))
    places, past_end = level.positions.unsqueeze(1) + shifts, shifts - level.remaining.unsqueeze(1)
    early, total = places < 0, rows.sizes(0, 1)
    inside = early.op("Or", past_end > 0).op("Not")
    numbers = total.counting().unsqueeze(1) + shifts
    if not isinstance(filler, Symbol):
        return with_filler(rows, filler).take(numbers.kept_where(inside, -1))
    outside = places.kept_where(early, past_end - 1) + total + max(-start, 0)
    return rows.op("Concat", filler, axis=0).take(numbers.kept_where(inside, outside))


@converts()
def sequence_conv(
    x: Symbol,
    padding: Symbol | None,
    weight: Symbol,
    *,
    context_length: int,
    context_start: int,
    padding_trainable: bool,
) -> Symbol:
    filler = padding if padding and padding_trainable else 0
    windows = _windows(x, x.lod[-1], context_start, context_length, filler)
    return windows.op("Flatten", axis=1) @ weight


@converts()
def row_conv(x: Symbol, weight: Symbol) -> Symbol:
    if x.lod:
        rows, level = x, x.lod[-1]
    else:
        rows, level = batch_of(x, x.sizes(1, 2).op("Expand", x.sizes(0, 1)))
    return (_windows(rows, level, 0, weight.shape[0]) * weight).reduce("Sum", 1).reshape(x.sizes())


@converts()
def sequence_enumerate(x: Symbol, *, win_size: int, pad_value: int) -> Symbol:
    return _windows(x.reshape(-1), x.lod[-1], 0, win_size, pad_value)


@converts()
def lod_reset(x: Symbol, y: Symbol | None, *, target_lod: Sequence[int], append: bool) -> Symbol:
    if y and y.lod:
        return replace(x, lod=y.lod)
    offsets = y.cast("int64").reshape(-1) if y else x.builder.integers(*target_lod)
    level = Sequences(offsets.part(0, 1) - offsets.part(0, 0, -1))
    return replace(x, lod=(*(x.lod if append else ()), level))


@converts()
def sequence_expand(x: Symbol, y: Symbol, *, ref_level: int) -> Symbol:
    sources = y.lod[ref_level].segment_ids
    return picked(replace(x, lod=x.lod[-1:]), sources)


@converts()
def sequence_expand_as(x: Symbol, y: Symbol) -> Symbol:
    return x.take(y.lod[-1].segment_ids)


@converts()
def sequence_reverse(x: Symbol) -> Symbol:
    level = x.lod[-1]
    return x.take(level.starts.take(level.segment_ids) + level.remaining)


@converts()
def sequence_concat(parts: list[Symbol]) -> Symbol:
    first, builder = parts[0], parts[0].builder
    lengths = builder.integers(*(part.lod[-1].lengths for part in parts))

    def by_sequence(by_part: Symbol) -> Symbol:
        return by_part.reshape(len(parts), first.lod[-1].count).permute(1, 0)

    starts, pieces = by_sequence(Sequences(lengths).starts), by_sequence(lengths)
    rows = first.op("Concat", *parts[1:], axis=0)
    out = _runs(rows, starts.reshape(-1), Sequences(pieces.reshape(-1)))
    return _regrouped(out, first, Sequences(pieces.reduce("Sum", 1)))


@converts()
def sequence_slice(x: Symbol, offset: Symbol, length: Symbol) -> Symbol:
    kept = Sequences(length.cast("int64").reshape(-1))
    return _regrouped(_runs(x, x.lod[-1].starts + offset.cast("int64").reshape(-1), kept), x, kept)


@converts()
def sequence_reshape(x: Symbol, *, new_dim: int) -> Symbol:
    width = x.sizes(1).reduce("Prod", 0, keep=True)
    return _regrouped(x.reshape(-1, new_dim), x, Sequences(x.lod[-1].lengths * width / new_dim))


@converts()
def sequence_pad(x: Symbol, filler: Symbol, *, padded_length: int) -> list[Symbol]:
    level = x.lod[-1]
    steps = level.longest if padded_length == -1 else x.builder.integers(padded_length)
    padded = level.padded(x, filler.cast(x.dtype), steps)
    return [padded.permute(1, 0, *range(2, x.rank + 1)), level.lengths]


@converts()
def sequence_unpad(x: Symbol, lengths: Symbol) -> Symbol:
    rows, level = batch_of(x.unsqueeze(2) if x.rank == 2 else x, lengths)
    return replace(rows, lod=(level,))


@converts()
def sequence_mask(
    lengths: Symbol, width: Symbol | None, *, maxlen: int, out_dtype: VarType
) -> Symbol:
    if width:
        steps = width.cast("int64").reshape(1)
    elif maxlen < 0:
        steps = Sequences(lengths.cast("int64").reshape(-1)).longest
    else:
        steps = lengths.builder.integers(maxlen)
    return (steps.counting().cast(lengths.dtype) < lengths.unsqueeze(-1)).cast(out_dtype.numpy)
