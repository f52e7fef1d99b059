"""Operators on rows that are cut into sequences."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refluid.export.onnx.converters.registry import converts
from refluid.export.onnx.sequences import OnnxLevel, append_pad_row, index_select
from refluid.export.onnx.symbols import OnnxValue
from refluid.ir import VarType


def _with_innermost_level(rows: OnnxValue, like: OnnxValue, innermost: OnnxLevel) -> OnnxValue:
    return replace(rows, lod=(*like.lod[:-1], innermost))


def _take_ranges(rows: OnnxValue, starts: OnnxValue, level: OnnxLevel) -> OnnxValue:
    """Sequences of the level's lengths, each read from its own start."""
    return rows.take(starts.take(level.segment_ids) + level.positions)


def unpad_batch(x: OnnxValue, lengths: OnnxValue) -> tuple[OnnxValue, OnnxLevel]:
    """The rows and the sequences of a padded batch of [sequences, steps, ...]."""
    level = OnnxLevel(lengths.cast("int64").reshape(-1))
    starts = level.count.arange() * x.sizes(1, 2)
    return _take_ranges(x.reshape(-1, x.sizes(2)), starts, level), level


@converts()
def sequence_pool(x: OnnxValue, *, pooltype: str, pad_value: float) -> OnnxValue:
    level = x.lod[-1]
    lengths = level.lengths.unsqueeze(*range(1, x.rank))
    if pooltype in ("FIRST", "LAST"):
        chosen = level.starts if pooltype == "FIRST" else level.ends - 1
        out = append_pad_row(x, 0).take(chosen)
    elif pooltype == "MAX":
        out = level.padded(x, -np.inf).reduce("Max", 0)
    else:
        out = level.padded(x).reduce("Sum", 0)
    if pooltype in ("AVERAGE", "SQRT"):
        counts = lengths.op("Max", 1).cast(x.dtype)
        out = out / (counts if pooltype == "AVERAGE" else counts.op("Sqrt"))
    return out.where(lengths > 0, pad_value)


@converts()
def sequence_softmax(x: OnnxValue) -> OnnxValue:
    level = x.lod[-1]
    return level.unpadded(level.padded(x, -np.inf).op("Softmax", axis=0))


def _windows(
    rows: OnnxValue, level: OnnxLevel, start: int, length: int, pad_value: OnnxValue | float = 0
) -> OnnxValue:
    """Each row's neighbors, as [rows, length, ...]. A tensor `pad_value` has a row an overhang."""
    shifts = rows.builder.integers(*range(start, start + length))
    positions, past_end = (
        level.positions.unsqueeze(1) + shifts,
        shifts - level.remaining.unsqueeze(1),
    )
    early, total = positions < 0, rows.sizes(0, 1)
    inside = early.op("Or", past_end > 0).op("Not")
    indices = total.arange().unsqueeze(1) + shifts
    if not isinstance(pad_value, OnnxValue):
        return append_pad_row(rows, pad_value).take(indices.where(inside, -1))
    outside = positions.where(early, past_end - 1) + total + max(-start, 0)
    return rows.op("Concat", pad_value, axis=0).take(indices.where(inside, outside))


@converts()
def sequence_conv(
    x: OnnxValue,
    padding: OnnxValue | None,
    weight: OnnxValue,
    *,
    context_length: int,
    context_start: int,
    padding_trainable: bool,
) -> OnnxValue:
    pad_value = padding if padding and padding_trainable else 0
    windows = _windows(x, x.lod[-1], context_start, context_length, pad_value)
    return windows.op("Flatten", axis=1) @ weight


@converts()
def row_conv(x: OnnxValue, weight: OnnxValue) -> OnnxValue:
    if x.lod:
        rows, level = x, x.lod[-1]
    else:
        rows, level = unpad_batch(x, x.sizes(1, 2).op("Expand", x.sizes(0, 1)))
    return (_windows(rows, level, 0, weight.shape[0]) * weight).reduce("Sum", 1).reshape(x.sizes())


@converts()
def sequence_enumerate(x: OnnxValue, *, win_size: int, pad_value: int) -> OnnxValue:
    return _windows(x.reshape(-1), x.lod[-1], 0, win_size, pad_value)


@converts()
def lod_reset(
    x: OnnxValue, y: OnnxValue | None, *, target_lod: Sequence[int], append: bool
) -> OnnxValue:
    if y and y.lod:
        return replace(x, lod=y.lod)
    offsets = y.cast("int64").reshape(-1) if y else x.builder.integers(*target_lod)
    level = OnnxLevel(offsets.part(0, 1) - offsets.part(0, 0, -1))
    return replace(x, lod=(*(x.lod if append else ()), level))


@converts()
def sequence_expand(x: OnnxValue, y: OnnxValue, *, ref_level: int) -> OnnxValue:
    sources = y.lod[ref_level].segment_ids
    return index_select(replace(x, lod=x.lod[-1:]), sources)


@converts()
def sequence_expand_as(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    return x.take(y.lod[-1].segment_ids)


@converts()
def sequence_reverse(x: OnnxValue) -> OnnxValue:
    level = x.lod[-1]
    return x.take(level.starts.take(level.segment_ids) + level.remaining)


@converts()
def sequence_concat(parts: list[OnnxValue]) -> OnnxValue:
    first, builder = parts[0], parts[0].builder
    lengths = builder.integers(*(part.lod[-1].lengths for part in parts))

    def by_sequence(by_part: OnnxValue) -> OnnxValue:
        return by_part.reshape(len(parts), first.lod[-1].count).permute(1, 0)

    starts, pieces = by_sequence(OnnxLevel(lengths).starts), by_sequence(lengths)
    rows = first.op("Concat", *parts[1:], axis=0)
    out = _take_ranges(rows, starts.reshape(-1), OnnxLevel(pieces.reshape(-1)))
    return _with_innermost_level(out, first, OnnxLevel(pieces.reduce("Sum", 1)))


@converts()
def sequence_slice(x: OnnxValue, offset: OnnxValue, length: OnnxValue) -> OnnxValue:
    kept = OnnxLevel(length.cast("int64").reshape(-1))
    return _with_innermost_level(
        _take_ranges(x, x.lod[-1].starts + offset.cast("int64").reshape(-1), kept), x, kept
    )


@converts()
def sequence_reshape(x: OnnxValue, *, new_dim: int) -> OnnxValue:
    width = x.sizes(1).reduce("Prod", 0, keep=True)
    return _with_innermost_level(
        x.reshape(-1, new_dim), x, OnnxLevel(x.lod[-1].lengths * width / new_dim)
    )


@converts()
def sequence_pad(x: OnnxValue, pad_value: OnnxValue, *, padded_length: int) -> list[OnnxValue]:
    level = x.lod[-1]
    steps = level.longest if padded_length == -1 else x.builder.integers(padded_length)
    padded = level.padded(x, pad_value.cast(x.dtype), steps)
    return [padded.permute(1, 0, *range(2, x.rank + 1)), level.lengths]


@converts()
def sequence_unpad(x: OnnxValue, lengths: OnnxValue) -> OnnxValue:
    rows, level = unpad_batch(x.unsqueeze(2) if x.rank == 2 else x, lengths)
    return replace(rows, lod=(level,))


@converts()
def sequence_mask(
    lengths: OnnxValue, width: OnnxValue | None, *, maxlen: int, out_dtype: VarType
) -> OnnxValue:
    if width:
        steps = width.cast("int64").reshape(1)
    elif maxlen < 0:
        steps = OnnxLevel(lengths.cast("int64").reshape(-1)).longest
    else:
        steps = lengths.builder.integers(maxlen)
    return (steps.arange().cast(lengths.dtype) < lengths.unsqueeze(-1)).cast(out_dtype.numpy)
