"""Operators that make, reshape, join, cut and pad tensors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refluid.export.onnx.converters.registry import converts
from refluid.export.onnx.sequences import OnnxLevel
from refluid.export.onnx.symbols import END, Builder, OnnxValue
from refluid.ir import VarType
from refluid.ops.tensor.creation import constant

Shape = Sequence[int]
Parts = list[OnnxValue] | None


def int_list(builder: Builder, listed: Shape, whole: OnnxValue | None, parts: Parts) -> OnnxValue:
    """Numbers that an operator takes as one tensor, as a tensor each or as an attribute."""
    given = [each.cast("int64").reshape(-1) for each in ([whole] if whole else parts or ())]
    return builder.integers(*(given or listed))


@converts()
def fill_constant(
    shape_tensor: OnnxValue | None,
    shape_parts: Parts,
    value_tensor: OnnxValue | None,
    *,
    shape: Shape,
    dtype: VarType,
    value: float,
    str_value: str,
    builder: Builder,
) -> OnnxValue:
    sizes = int_list(builder, shape or [1], shape_tensor, shape_parts)
    if value_tensor:
        return value_tensor.cast(dtype.numpy).op("Expand", sizes)
    return builder.full(sizes, constant(value, str_value, dtype), dtype.numpy)


@converts()
def fill_constant_batch_size_like(
    like: OnnxValue,
    *,
    shape: Shape,
    input_dim_idx: int,
    output_dim_idx: int,
    dtype: VarType,
    value: float,
    str_value: str,
) -> OnnxValue:
    axis = input_dim_idx % like.rank
    sizes: list[OnnxValue | int] = list(shape)
    by_sequence = like.lod and input_dim_idx == 0
    sizes[output_dim_idx] = like.lod[-1].count if by_sequence else like.sizes(axis, axis + 1)
    number = constant(value, str_value, dtype)
    return like.builder.full(like.builder.integers(*sizes), number, dtype.numpy)


@converts()
def fill_zeros_like(x: OnnxValue) -> OnnxValue:
    return fill_any_like(x, value=0, dtype=None)


@converts()
def fill_any_like(x: OnnxValue, *, value: float, dtype: VarType | None) -> OnnxValue:
    return x.builder.full(x.sizes(), value, dtype.numpy if dtype else x.dtype)


@converts("range")
def range_(start: OnnxValue, end: OnnxValue, step: OnnxValue) -> OnnxValue:
    return start.reshape().op("Range", end.reshape(), step.reshape())


@converts("shape")
def shape_of(x: OnnxValue) -> OnnxValue:
    return x.sizes().cast("int32")


@converts("reshape", "reshape2")
def reshape(
    x: OnnxValue, shape_tensor: OnnxValue | None, parts: Parts, *, shape: Shape
) -> OnnxValue:
    return x.op("Reshape", int_list(x.builder, shape, None if parts else shape_tensor, parts))


@converts("squeeze", "squeeze2")
def squeeze(x: OnnxValue, *, axes: Shape) -> OnnxValue:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = sorted({axis % x.rank for axis in axes or ones})
    return x.reshape(1) if len(dropped) == x.rank else x.squeeze(*dropped)


@converts("unsqueeze", "unsqueeze2")
def unsqueeze(x: OnnxValue, *, axes: Shape) -> OnnxValue:
    for axis in axes:
        x = x.unsqueeze(axis)
    return x


@converts("flatten", "flatten2")
def flatten(x: OnnxValue, *, axis: int) -> OnnxValue:
    return x.op("Flatten", axis=axis)


@converts("transpose", "transpose2")
def transpose(x: OnnxValue, *, axis: Shape) -> OnnxValue:
    return x.permute(*(each % x.rank for each in axis))


@converts()
def concat(parts: list[OnnxValue], *, axis: int) -> OnnxValue:
    first = parts[0]
    out = first.op("Concat", *parts[1:], axis=axis)
    if axis % first.rank or not all(part.lod for part in parts):
        return out
    levels = zip(*(part.lod for part in parts))
    chained = (first.builder.integers(*(each.lengths for each in level)) for level in levels)
    return replace(out, lod=tuple(map(OnnxLevel, chained)))


@converts()
def stack(parts: list[OnnxValue], *, axis: int) -> OnnxValue:
    first, *rest = (part.unsqueeze(axis) for part in parts)
    return first.op("Concat", *rest, axis=axis)


@converts()
def unstack(x: OnnxValue, *, axis: int, num: int) -> list[OnnxValue]:
    return [part.squeeze(axis) if x.rank > 1 else part for part in x.chunks(num, axis)]


@converts()
def split(x: OnnxValue, *, sections: Shape, num: int, axis: int) -> list[OnnxValue]:
    axis %= x.rank
    if num > 0:
        return x.chunks(num, axis)
    rest = x.sizes(axis, axis + 1) - sum(size for size in sections if size != -1)
    sizes = x.builder.integers(*(rest if size == -1 else size for size in sections))
    return x.builder.node("Split", [x, sizes], [x.dtype] * len(sections), axis=axis)


@converts()
def expand(
    x: OnnxValue, times_tensor: OnnxValue | None, parts: Parts, *, expand_times: Shape
) -> OnnxValue:
    return x.op("Tile", int_list(x.builder, expand_times, times_tensor, parts))


@converts()
def expand_as(x: OnnxValue, target: OnnxValue) -> OnnxValue:
    return x.op("Tile", target.sizes() / x.sizes().op("Max", 1))


def _drop_axes(x: OnnxValue, rank: int, axes: Shape) -> OnnxValue:
    return x.reshape(1) if len(axes) == rank else x.squeeze(*axes)


@converts(ignores=["infer_flags"])
def slice_(
    x: OnnxValue,
    starts_tensor: OnnxValue | None,
    ends_tensor: OnnxValue | None,
    start_parts: Parts,
    end_parts: Parts,
    *,
    axes: Shape,
    starts: Shape,
    ends: Shape,
    decrease_axis: Shape,
) -> OnnxValue:
    first = int_list(x.builder, starts, starts_tensor, start_parts)
    last = int_list(x.builder, ends, ends_tensor, end_parts)
    if decrease_axis:
        # The index -1 is written as the slice from -1 to 0.
        indexed = x.builder.constant(np.isin(axes, decrease_axis))
        last = last.where(last.op("Equal", 0).op("And", indexed).op("Not"), END)
    return _drop_axes(x.op("Slice", first, last, axes), x.rank, decrease_axis)


@converts(ignores=["infer_flags"])
def strided_slice(
    x: OnnxValue, *, axes: Shape, starts: Shape, ends: Shape, strides: Shape, decrease_axis: Shape
) -> OnnxValue:
    out = x
    for axis, start, end, stride in zip(axes, starts, ends, strides):
        if axis in decrease_axis and (start, end) == (-1, 0):
            end, stride = END, 1
        out = out.op(
            "Slice", [start], [-END if end == -1 and stride < 0 else end], [axis], [stride]
        )
    return _drop_axes(out, x.rank, decrease_axis)


@converts()
def reverse(x: OnnxValue, *, axis: Shape) -> OnnxValue:
    for each in sorted({each % x.rank for each in axis}):
        x = x.flip(each)
    return x


@converts()
def gather(x: OnnxValue, index: OnnxValue) -> OnnxValue:
    return x.take(index.reshape(-1))


@converts()
def gather_nd(x: OnnxValue, index: OnnxValue) -> OnnxValue:
    if index.shape[-1] == 0:
        return x.op("Expand", [index.sizes(0, -1), x.sizes()])
    out = x.op("GatherND", index.cast("int64"))
    return out.reshape(1) if index.shape == (x.rank,) else out


@converts()
def pad(x: OnnxValue, *, paddings: Shape, pad_value: float) -> OnnxValue:
    return x.op("Pad", [*paddings[::2], *paddings[1::2]], pad_value)


@converts()
def pad2d(
    x: OnnxValue,
    paddings_tensor: OnnxValue | None,
    *,
    paddings: Shape,
    pad_value: float,
    mode: str,
    data_format: str,
) -> OnnxValue:
    sides = int_list(x.builder, paddings, paddings_tensor, None).take(
        x.builder.integers(0, 2, 1, 3)
    )
    axes = [2, 3] if data_format == "NCHW" else [1, 2]
    if paddings_tensor is None and min(paddings) >= 0:
        return x.op("Pad", sides, pad_value, axes, mode=mode)
    # A reflection may reach into what is cropped, so cropping comes last.
    padded = x.op("Pad", sides.op("Max", 0), pad_value, axes, mode=mode)
    return padded.op("Pad", sides.op("Min", 0), pad_value, axes)


@converts()
def crop(
    x: OnnxValue,
    like: OnnxValue | None,
    offsets_tensor: OnnxValue | None,
    *,
    shape: Shape,
    offsets: Shape,
) -> OnnxValue:
    starts = int_list(x.builder, offsets or [0] * x.rank, offsets_tensor, None)
    sizes = like.sizes() if like else x.builder.integers(*shape)
    return x.op("Slice", starts, (starts + sizes).where(sizes > -1, END))


@converts()
def multiplex(ids: OnnxValue, candidates: list[OnnxValue]) -> OnnxValue:
    count = ids.sizes(0, 1)
    rows = candidates[0].op("Concat", *candidates[1:], axis=0)
    return rows.take(ids.cast("int64").reshape(-1) * count + count.arange())


@converts()
def where_index(condition: OnnxValue) -> OnnxValue:
    return condition.op("NonZero").permute(1, 0)
