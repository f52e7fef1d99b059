"""Operators that make sequences of other lengths: from images, by filtering, and for paddle.v2."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refluid.export.onnx.converters.registry import converts
from refluid.export.onnx.converters.sequence import unpad_batch
from refluid.export.onnx.sequences import OnnxLevel, append_pad_row
from refluid.export.onnx.symbols import OnnxValue


def _filter_rows(rows: OnnxValue, level: OnnxLevel, keep: OnnxValue) -> tuple[OnnxValue, OnnxLevel]:
    return rows.op("Compress", keep, axis=0), OnnxLevel(level.sums(keep.cast("int64")))


@converts()
def sequence_erase(x: OnnxValue, *, tokens: Sequence[int]) -> OnnxValue:
    matches = x.reshape(-1, 1).op("Equal", np.array([*tokens])).cast("int64")
    rows, level = _filter_rows(x, x.lod[-1], matches.reduce("Sum", 1) < 1)
    return replace(rows, lod=(*x.lod[:-1], level))


@converts()
def ctc_align(
    x: OnnxValue, lengths: OnnxValue | None, *, blank: int, merge_repeated: bool, padding_value: int
) -> list[OnnxValue]:
    rows, level = unpad_batch(x, lengths) if lengths and not x.lod else (x, x.lod[-1])
    path = rows.reshape(-1)
    dropped = path.op("Equal", blank)
    if merge_repeated:
        previous = append_pad_row(path, 0).take(path.sizes().arange() - 1)
        dropped = dropped.op("Or", path.op("Equal", previous).op("And", level.positions > 0))
    tokens, level = _filter_rows(path, level, dropped.op("Not"))
    if x.lod:
        # If nothing is left of any sequence, the one row is -1.
        column = append_pad_row(tokens, -1).part(0, 0, tokens.sizes().op("Max", 1)).unsqueeze(1)
        out = replace(column, lod=(level,))
    else:
        out = level.padded(tokens, padding_value, x.sizes(1, 2)).permute(1, 0).reshape(x.sizes())
    return [out, level.lengths.unsqueeze(1)]


@converts(ignores=["out_stride"])
def im2sequence(
    images: OnnxValue, *, kernels: Sequence[int], strides: Sequence[int], paddings: Sequence[int]
) -> OnnxValue:
    patches, counts = images.op("Pad", paddings, None, [2, 3]), []
    for axis in (3, 2):
        width, stride = kernels[axis - 2], strides[axis - 2]
        counts.append((patches.sizes(axis, axis + 1) - width) / stride + 1)
        indices = (counts[-1].arange() * stride).unsqueeze(1) + np.arange(width)
        patches = patches.take(indices, axis)
    level = OnnxLevel((counts[0] * counts[1]).op("Expand", images.sizes(0, 1)))
    return replace(patches.permute(0, 2, 4, 1, 3, 5).op("Flatten", axis=3), lod=(level,))


@converts()
def v2_outer_sequences(x: OnnxValue) -> OnnxValue:
    level = x.lod[-1]
    for outer in reversed(x.lod[:-1]):
        level = OnnxLevel(outer.sums(level.lengths))
    return replace(x, lod=(level,))


@converts()
def v2_windows(x: OnnxValue, *, stride: int, from_end: bool) -> OnnxValue:
    level = x.lod[-1]
    windows = OnnxLevel((level.lengths + (stride - 1)) / stride)
    passed = (windows.remaining if from_end else windows.positions) * stride
    cuts = OnnxLevel((level.lengths.take(windows.segment_ids) - passed).op("Min", stride))
    return replace(x, lod=(*x.lod[:-1], windows, cuts))
