"""Regular parts of a tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.shapes import axis_of, sizes_fit
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet, require
from refluid.ir import NO_LOD, VarSpec
from refluid.ops.tensor.integer_lists import int_list
from refluid.ops.tensor.reshaping import Shape, with_rows


def _check_bounds(axes: Shape, *bounds: Sequence[int]) -> None:
    for given in bounds:
        if len(given) != len(axes):
            raise EnforceNotMet(f"the axes {list(axes)} need one bound each, not {list(given)}")


def _make_slice(start: int, end: int, stride: int = 1) -> slice:
    """Python's slice, except that going backwards an end of -1 is past the front."""
    require(stride, "a stride cannot be 0")
    return slice(start, None if end == -1 and stride < 0 else end, stride)


def _drop_axes(shape: Shape, axes: Shape) -> list[int]:
    """The shape without the axes that a single index picks from."""
    for axis in axes:
        if not sizes_fit(shape[axis], 1):
            raise EnforceNotMet(f"the index on axis {axis} is out of range")
    return [size for axis, size in enumerate(shape) if axis not in axes] or [1]


def _infer_slice(
    x: VarSpec, axes: Shape, bounds: list[Shape], infer_flags: Shape, decrease_axis: Shape
) -> VarSpec:
    """Bounds are unknown where their flag is -1, and where a tensor gives them all."""
    _check_bounds(axes, *filter(None, bounds))
    shape = list(x.shape)
    for index, given in enumerate(axes):
        axis = axis_of(given, x.rank)
        if shape[axis] < 0 or not all(bounds) or -1 in infer_flags[index : index + 1]:
            shape[axis] = -1
            continue
        window = _make_slice(*(each[index] for each in bounds))
        size, shape[axis] = shape[axis], len(range(shape[axis])[window])
        if size and not shape[axis]:
            raise EnforceNotMet(f"{window} takes nothing from axis {axis}, of size {size}")
    return x.with_shape(*_drop_axes(shape, decrease_axis))


def slices_of(
    rank: int, axes: Shape, starts: Shape, ends: Shape, decrease_axis: Shape
) -> tuple[slice, ...]:
    """What `slice` takes of each axis."""
    _check_bounds(axes, starts, ends)
    slices = [slice(None)] * rank
    for axis, start, end in zip(axes, starts, ends):
        # The end of an index that a tensor gives is the index plus one, even for the last item.
        slices[axis] = slice(start, end or None if axis in decrease_axis else end)
    return tuple(slices)


def _slice_shape(
    x: VarSpec, *, axes: Shape, starts: Shape, ends: Shape, infer_flags: Shape, decrease_axis: Shape
) -> VarSpec:
    part = _infer_slice(x, axes, [starts, ends], infer_flags, decrease_axis)
    return VarSpec(part.shape, part.dtype) if 0 in axes else part


@operator(
    "Input, StartsTensor, EndsTensor, StartsTensorList, EndsTensorList -> Out",
    infer=_slice_shape,
    sized_by=["StartsTensor", "EndsTensor", "StartsTensorList", "EndsTensorList"],
    no_grad=["StartsTensor", "EndsTensor", "StartsTensorList", "EndsTensorList"],
)
def slice_(
    x: Ragged,
    starts_tensor: Tensor | None,
    ends_tensor: Tensor | None,
    start_parts: list[Tensor] | None,
    end_parts: list[Tensor] | None,
    *,
    axes: Shape,
    starts: Shape = (),
    ends: Shape = (),
    infer_flags: Shape = (),
    decrease_axis: Shape = (),
) -> Ragged:
    """Python's slices on the given axes. Those in `decrease_axis` take one item and disappear."""
    starts = int_list(starts, starts_tensor, start_parts)
    ends = int_list(ends, ends_tensor, end_parts)
    rows = x.rows[slices_of(x.rows.ndim, axes, starts, ends, decrease_axis)]
    if decrease_axis:
        rows = rows.view(_drop_axes(rows.shape, decrease_axis))
    return Ragged(rows, NO_LOD if 0 in axes else x.lod)


def _strided_slice_shape(
    x: VarSpec,
    *,
    axes: Shape,
    starts: Shape,
    ends: Shape,
    strides: Shape,
    infer_flags: Shape,
    decrease_axis: Shape,
) -> VarSpec:
    return _infer_slice(x, axes, [starts, ends, strides], infer_flags, decrease_axis)


_BOUND_SLOTS = [
    f"{bound}Tensor{kind}" for kind in ("", "List") for bound in ("Starts", "Ends", "Strides")
]


@operator(
    f"Input, {', '.join(_BOUND_SLOTS)} -> Out", infer=_strided_slice_shape, no_grad=_BOUND_SLOTS
)
def strided_slice(
    x: Ragged,
    starts_tensor: Tensor | None,
    ends_tensor: Tensor | None,
    strides_tensor: Tensor | None,
    start_parts: list[Tensor] | None,
    end_parts: list[Tensor] | None,
    stride_parts: list[Tensor] | None,
    *,
    axes: Shape,
    starts: Shape = (),
    ends: Shape = (),
    strides: Shape = (),
    infer_flags: Shape = (),
    decrease_axis: Shape = (),
) -> Ragged:
    """`slice` with steps, which may be negative."""
    starts = int_list(starts, starts_tensor, start_parts)
    ends = int_list(ends, ends_tensor, end_parts)
    strides = int_list(strides, strides_tensor, stride_parts)
    _check_bounds(axes, starts, ends, strides)
    rows, backwards = x.rows, []
    slices = [slice(None)] * rows.ndim
    for axis, start, end, stride in zip(axes, starts, ends, strides):
        last_item = axis in decrease_axis and (start, end) == (-1, 0)
        taken = range(rows.shape[axis])[
            slice(-1, None) if last_item else _make_slice(start, end, stride)
        ]
        if taken.step < 0:
            require(taken.start >= taken.stop, "a negative stride needs a start after the end")
            taken = taken[::-1]
            backwards.append(axis)
        slices[axis] = slice(taken.start, taken.stop, taken.step) if taken else slice(0)
    rows = rows[tuple(slices)].flip(backwards) if backwards else rows[tuple(slices)]
    return with_rows(x, rows.view(_drop_axes(rows.shape, decrease_axis)))


def _reverse_shape(x: VarSpec, *, axis: Shape) -> VarSpec:
    require([axis_of(each, x.rank) for each in axis], "it needs at least one axis")
    return x


@operator("X -> Out", infer=_reverse_shape)
def reverse(x: Tensor, *, axis: Shape) -> Tensor:
    return torch.flip(x, list({axis_of(each, x.ndim) for each in axis}))


def _crop_shape(x: VarSpec, like: VarSpec | None, *, shape: Shape, offsets: Shape) -> VarSpec:
    sizes = like.shape if like else shape
    _check_crop(x.shape, sizes, offsets or [0] * x.rank)
    return x.with_shape(*sizes)


def _check_crop(whole: Shape, sizes: Shape, offsets: Shape) -> None:
    if not len(whole) == len(sizes) == len(offsets) or any(
        offset < 0 or 0 <= limit < offset + size
        for limit, size, offset in zip(whole, sizes, offsets)
    ):
        raise EnforceNotMet(f"a part of shape {list(sizes)} at {list(offsets)} does not fit in X")


@operator("X, Y, Offsets -> Out", infer=_crop_shape, no_grad=["Y", "Offsets"])
def crop(
    x: Tensor,
    like: Tensor | None,
    offsets_tensor: Tensor | None,
    *,
    shape: Shape = (),
    offsets: Shape = (),
) -> Tensor:
    """The part at `offsets` that has `shape`, or the shape of Y. A size of -1 takes the rest."""
    sizes = shape if like is None else like.shape
    offsets = int_list(offsets, offsets_tensor, None) or [0] * x.ndim
    _check_crop(x.shape, sizes, offsets)
    return x[tuple(slice(at, at + size if size >= 0 else None) for at, size in zip(offsets, sizes))]


_CROP_SLOTS = ["Shape", "Offsets", "ShapeTensor", "OffsetsTensor"]


def _crop_tensor_shape(
    x: VarSpec,
    shape_tensor: VarSpec | None,
    offsets_tensor: VarSpec | None,
    shape_parts: list[VarSpec] | None,
    offset_parts: list[VarSpec] | None,
    *,
    shape: Shape,
    offsets: Shape,
) -> VarSpec:
    if shape_tensor and not shape_parts:
        return x.with_shape(*[-1] * x.rank)
    sizes = shape or [0] * len(shape_parts or ())
    starts = [-1] * x.rank if offsets_tensor else offsets or [-1 if offset_parts else 0] * x.rank
    require(len(sizes) == len(starts) == x.rank, f"shape and offsets need {x.rank} items each")
    rests = [-1 if min(whole, at) < 0 else whole - at for whole, at in zip(x.shape, starts)]
    known = (rest if size == -1 else size or -1 for size, rest in zip(sizes, rests))
    return VarSpec(tuple(known), x.dtype)


@operator(f"X, {', '.join(_CROP_SLOTS)} -> Out", infer=_crop_tensor_shape, no_grad=_CROP_SLOTS)
def crop_tensor(
    x: Ragged,
    shape_tensor: Tensor | None,
    offsets_tensor: Tensor | None,
    shape_parts: list[Tensor] | None,
    offset_parts: list[Tensor] | None,
    *,
    shape: Shape = (),
    offsets: Shape = (),
) -> Ragged:
    """`crop`, with sizes that may be data. Only a shape given as one tensor keeps the LoD."""
    whole = None if shape_parts else shape_tensor
    sizes = int_list(shape, whole, shape_parts)
    starts = int_list(offsets, None if offset_parts else offsets_tensor, offset_parts)
    require(all(size > 0 or size == -1 for size in sizes), f"sizes are positive or -1, not {sizes}")
    part = crop(x.rows, None, None, shape=sizes, offsets=starts)
    return Ragged(part, NO_LOD) if whole is None else with_rows(x, part)


def _flip_shape(x: VarSpec, *, dims: Shape) -> VarSpec:
    axes = {axis_of(each, x.rank) for each in dims}
    require(0 < len(axes) == len(dims), f"dims must be different axes, not {list(dims)}")
    return x


@operator("X -> Out", infer=_flip_shape, lod_from="X")
def flip(x: Tensor, *, dims: Shape) -> Tensor:
    return x.flip(list(dims))


def _roll_shape(x: VarSpec, *, shifts: Shape, dims: Shape) -> VarSpec:
    require(len(shifts) == len([axis_of(each, x.rank) for each in dims]), "each axis needs a shift")
    return x


@operator("X -> Out", infer=_roll_shape, lod_from="X")
def roll(x: Tensor, *, shifts: Shape = (), dims: Shape = ()) -> Tensor:
    return x.roll(list(shifts), list(dims)) if dims else x
