"""Operators that make sequences of other lengths: from images, by filtering, and for paddle.v2."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refluid.export.onnx.converters.sequence import batch_of
from refluid.export.onnx.converters.table import converts
from refluid.export.onnx.sequences import Sequences, with_filler
from refluid.export.onnx.symbols import Symbol


def _filtered(rows: Symbol, level: Sequences, keep: Symbol) -> tuple[Symbol, Sequences]:
    return rows.op("Compress", keep, axis=0), Sequences(level.sums(keep.cast("int64")))


@converts()
def sequence_erase(x: Symbol, *, tokens: Sequence[int]) -> Symbol:
    matches = x.reshape(-1, 1).op("Equal", np.array([*tokens])).cast("int64")
    rows, level = _filtered(x, x.lod[-1], matches.reduce("Sum", 1) < 1)
    return replace(rows, lod=(*x.lod[:-1], level))


@converts()
def ctc_align(
    x: Symbol, lengths: Symbol | None, *, blank: int, merge_repeated: bool, padding_value: int
) -> list[Symbol]:
    rows, level = batch_of(x, lengths) if lengths and not x.lod else (x, x.lod[-1])
    path = rows.reshape(-1)
    dropped = path.op("Equal", blank)
    if merge_repeated:
        previous = with_filler(path, 0).take(path.sizes().counting() - 1)
        dropped = dropped.op("Or", path.op("Equal", previous).op("And", level.positions > 0))
    tokens, level = _filtered(path, level, dropped.op("Not"))
    if x.lod:
        # If nothing is left of any sequence, the one row is -1.
        column = with_filler(tokens, -1).part(0, 0, tokens.sizes().op("Max", 1)).unsqueeze(1)
        out = replace(column, lod=(level,))
    else:
        out = level.padded(tokens, padding_value, x.sizes(1, 2)).permute(1, 0).reshape(x.sizes())
    return [out, level.lengths.unsqueeze(1)]


@converts(ignores=["out_stride"])
def im2sequence(
    images: Symbol, *, kernels: Sequence[int], strides: Sequence[int], paddings: Sequence[int]
) -> Symbol:
    patches, counts = images.op("Pad", paddings, None, [2, 3]), []
    for axis in (3, 2):
        width, stride = kernels[axis - 2], strides[axis - 2]
        counts.append((patches.sizes(axis, axis + 1) - width) / stride + 1)
        places = (counts[-1].counting() * stride).unsqueeze(1) + np.arange(width)
        patches = patches.take(places, axis)
    level = Sequences((counts[0] * counts[1]).op("Expand", images.sizes(0, 1)))
    return replace(patches.permute(0, 2, 4, 1, 3, 5).op("Flatten", axis=3), lod=(level,))


@converts()
def v2_outer_sequences(x: Symbol) -> Symbol:
    level = x.lod[-1]
    for outer in reversed(x.lod[:-1]):
        level = Sequences(outer.sums(level.lengths))
    return replace(x, lod=(level,))


@converts()
def v2_windows(x: Symbol, *, stride: int, from_end: bool) -> Symbol:
    level = x.lod[-1]
    windows = Sequences((level.lengths + (stride - 1)) / stride)
    passed = (windows.remaining if from_end else windows.positions) * stride
    cuts = Sequences((level.lengths.take(windows.segment_ids) - passed).op("Min", stride))
    return replace(x, lod=(*x.lod[:-1], windows, cuts))
