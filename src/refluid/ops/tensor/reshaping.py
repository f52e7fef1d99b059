"""The same values on other axes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from refluid.core.interpreter import bind
from refluid.core.primitive import REGISTRY, operator
from refluid.core.shapes import axis_of, product, sizes_fit
from refluid.core.transfers import to_device
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet, require
from refluid.ir import NO_LOD, VarSpec, VarType
from refluid.ops.tensor.integer_lists import int_list

Shape = Sequence[int]


def reshaped_spec(x: VarSpec, shape: Shape) -> VarSpec:
    """`x` with another shape. It stays in sequences only if it keeps its rows."""
    return replace(x, shape=tuple(shape), lod_level=x.lod_level if shape[0] == x.shape[0] else 0)


def with_rows(x: Ragged, rows: Tensor) -> Ragged:
    """The same at run time."""
    return Ragged(rows, x.lod if x.lod and rows.shape[0] == x.rows.shape[0] else NO_LOD)


def _resolve_zeros(shape: Shape, source: Shape) -> list[int]:
    require(0 not in shape[len(source) :], "a 0 in shape stands for an axis that X lacks")
    return [size or source[axis] for axis, size in enumerate(shape)]


def _resolve_sizes(shape: Shape, source: Shape) -> list[int]:
    """The shape with its 0 and -1 worked out, as far as the sizes of the source are known."""
    if not shape or min(shape) < -1 or shape.count(-1) > 1:
        raise EnforceNotMet(f"shape {list(shape)} must list sizes, of which only one may be -1")
    sizes, count = _resolve_zeros(shape, source), product(source)
    if count < 0:
        return sizes
    if -1 in sizes:
        # An empty batch says nothing about the other axes, so they decide among themselves.
        stated = product([size for size in sizes if size > 0])
        numel = product([size for size in source if size]) if 0 in sizes else count
        sizes[sizes.index(-1)] = numel // stated
    if product(sizes) != count:
        raise EnforceNotMet(f"shape {list(shape)} cannot hold the {count} values of X")
    return sizes


def _reshape_shape(
    x: VarSpec, shape_tensor: VarSpec | None, shape_parts: list[VarSpec] | None, *, shape: Shape
) -> VarSpec:
    if shape_parts:
        return VarSpec(tuple(_resolve_zeros(shape or [-1] * len(shape_parts), x.shape)), x.dtype)
    if shape_tensor and not shape:
        return x.with_shape(*[-1] * product(shape_tensor.shape))
    return reshaped_spec(x, _resolve_sizes(shape, x.shape or [-1] * len(shape)))


@operator(
    "X, Shape, ShapeTensor -> Out",
    name="reshape2",
    infer=_reshape_shape,
    sized_by=["Shape", "ShapeTensor"],
    scratch=["XShape"],
    no_grad=["Shape", "ShapeTensor"],
)
@operator(
    "X, Shape, ShapeTensor -> Out",
    infer=_reshape_shape,
    sized_by=["Shape", "ShapeTensor"],
    no_grad=["Shape", "ShapeTensor"],
)
def reshape(
    x: Ragged, shape_tensor: Tensor | None, shape_parts: list[Tensor] | None, *, shape: Shape = ()
) -> Ragged:
    """In the shape, 0 is the size that the axis had, and -1 is whatever remains."""
    if shape_parts:
        return Ragged(_reshape(x.rows, int_list((), None, shape_parts)))
    if shape_tensor is not None:
        return Ragged(_reshape(x.rows, int_list((), shape_tensor, None)), x.lod)
    return with_rows(x, _reshape(x.rows, shape))


def _reshape(x: Tensor, shape: Shape) -> Tensor:
    try:
        return x.reshape(_resolve_zeros(shape, x.shape) if 0 in shape else shape)
    except RuntimeError:
        # This explains the failure, or settles a -1 that torch cannot in an empty batch.
        return x.reshape(_resolve_sizes(shape, x.shape))


def _squeeze_sizes(shape: Shape, axes: Shape) -> list[int]:
    dropped = {axis_of(axis, len(shape)) for axis in axes}
    if not axes:
        dropped = {axis for axis, size in enumerate(shape) if size == 1}
    for axis in dropped:
        if not sizes_fit(shape[axis], 1):
            raise EnforceNotMet(f"axis {axis} must have size 1, not {shape[axis]}")
    return [size for axis, size in enumerate(shape) if axis not in dropped] or [1]


def _squeeze_declared_shape(x: VarSpec, *, axes: Shape) -> VarSpec:
    return reshaped_spec(x, _squeeze_sizes(x.shape, axes))


def _squeeze_shape(x: VarSpec, *, axes: Shape) -> VarSpec:
    """An unknown size may turn out to be 1."""
    return _squeeze_declared_shape(x, axes=axes) if axes or -1 not in x.shape else x.with_shape()


@operator(
    "X -> Out",
    name="squeeze2",
    infer=_squeeze_shape,
    declares=_squeeze_declared_shape,
    scratch=["XShape"],
)
@operator("X -> Out", infer=_squeeze_shape, declares=_squeeze_declared_shape)
def squeeze(x: Ragged, *, axes: Shape = ()) -> Ragged:
    """Drop these axes of size 1, or all such axes."""
    return with_rows(x, x.rows.view(_squeeze_sizes(x.rows.shape, axes)))


def _unsqueeze_sizes(shape: Shape, axes: Shape) -> list[int]:
    sizes = list(shape)
    for axis in axes:
        sizes.insert(axis_of(axis, len(sizes) + 1), 1)
    return sizes


def _unsqueeze_shape(
    x: VarSpec, axes_tensor: VarSpec | None, axes_parts: list[VarSpec] | None, *, axes: Shape
) -> VarSpec:
    if axes:
        return reshaped_spec(x, _unsqueeze_sizes(x.shape, axes))
    added = axes_tensor.shape[0] if axes_tensor else len(axes_parts or ())
    require(added >= 0, "the length of AxesTensor must be declared")
    return VarSpec((-1,) * (x.rank + added), x.dtype)


_AXES = ["AxesTensor", "AxesTensorList"]


@operator(
    "X, AxesTensor, AxesTensorList -> Out",
    name="unsqueeze2",
    infer=_unsqueeze_shape,
    sized_by=_AXES,
    scratch=["XShape"],
    no_grad=_AXES,
)
@operator(
    "X, AxesTensor, AxesTensorList -> Out", infer=_unsqueeze_shape, sized_by=_AXES, no_grad=_AXES
)
def unsqueeze(
    x: Ragged, axes_tensor: Tensor | None, axes_parts: list[Tensor] | None, *, axes: Shape = ()
) -> Ragged:
    """Insert axes of size 1, one after another."""
    rows = x.rows.view(
        _unsqueeze_sizes(x.rows.shape, axes or int_list((), axes_tensor, axes_parts))
    )
    return with_rows(x, rows) if axes else Ragged(rows)


def _matrix_sizes(shape: Shape, axis: int) -> tuple[int, int]:
    if not 0 <= axis <= len(shape):
        raise EnforceNotMet(f"axis must be from 0 to {len(shape)}, not {axis}")
    return product(shape[:axis]), product(shape[axis:])


def _flatten_shape(x: VarSpec, *, axis: int) -> VarSpec:
    return reshaped_spec(x, _matrix_sizes(x.shape, axis))


@operator("X -> Out", name="flatten2", infer=_flatten_shape, scratch=["XShape"])
@operator("X -> Out", infer=_flatten_shape)
def flatten(x: Ragged, *, axis: int = 1) -> Ragged:
    """A matrix whose rows are the axes before `axis`."""
    return with_rows(x, x.rows.reshape(_matrix_sizes(x.rows.shape, axis)))


def require_permutation(axis: Shape, rank: int) -> None:
    order = sorted(axis_of(each, rank) for each in axis)
    require(order == list(range(rank)), f"{list(axis)} must name each axis of X once")


def _transpose_shape(x: VarSpec, *, axis: Shape) -> VarSpec:
    require_permutation(axis, x.rank)
    return x.with_shape(*(x.shape[each] for each in axis))


@operator("X -> Out", name="transpose2", infer=_transpose_shape, scratch=["XShape"])
@operator("X -> Out", infer=_transpose_shape)
def transpose(x: Tensor, *, axis: Shape) -> Tensor:
    return x.permute(*axis)


@operator(
    "X, Like -> Out",
    infer=lambda x, like: x.with_shape(*like.shape),
    shape_only=["Like"],
    no_grad=["Like"],
    internal=True,
)
def reshape_like(x: Tensor, like: Tensor) -> Tensor:
    return x.reshape(like.shape)


def _reshape_vjp(grad: Any, x: Any) -> Any:
    return bind(reshape_like, grad, x)


def _transpose_vjp(grad: Any, *, axis: Shape) -> Any:
    order = [each % len(axis) for each in axis]
    return bind(transpose, grad, axis=[order.index(each) for each in range(len(order))])


for _suffix in "", "2":
    REGISTRY[f"transpose{_suffix}"].vjp(_transpose_vjp)
    for _name in "reshape", "squeeze", "unsqueeze", "flatten":
        REGISTRY[_name + _suffix].vjp(_reshape_vjp)


def _shape_op_shape(x: VarSpec) -> VarSpec:
    return VarSpec((x.rank or -1,), VarType.INT32)


@operator("Input -> Out", name="shape", infer=_shape_op_shape, no_grad=True)
def shape_of(x: Tensor) -> Tensor:
    return to_device(torch.tensor(x.shape, dtype=torch.int32), x.device)
