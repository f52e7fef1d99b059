"""Joins tensors, cuts them into parts, and repeats them."""

from typing import Any

import torch
from torch import Tensor

from refluid.core.interpreter import bind
from refluid.core.primitive import operator
from refluid.core.shapes import axis_of, product, shapes_fit, sizes_fit, total
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet, require
from refluid.ir import NO_LOD, LoD, VarSpec
from refluid.ops.tensor.integer_lists import int_list
from refluid.ops.tensor.reshaping import Shape, reshaped_spec, with_rows


def _replace_axis(shape: Shape, axis: int, *sizes: int) -> tuple[int, ...]:
    """The shape with any number of sizes in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _concat_shape(parts: list[VarSpec], axis_tensor: VarSpec | None, *, axis: int) -> VarSpec:
    first = parts[0]
    if axis_tensor:
        return first.with_shape(*[-1] * first.rank)
    axis = axis_of(axis, first.rank)
    fitting = (shapes_fit(part.shape, _replace_axis(first.shape, axis, -1)) for part in parts)
    require(all(fitting), f"the shapes must be equal on every axis but {axis}")
    return first.with_shape(*_replace_axis(first.shape, axis, total(p.shape[axis] for p in parts)))


@operator(
    "X, AxisTensor -> Out", infer=_concat_shape, sized_by=["AxisTensor"], no_grad=["AxisTensor"]
)
def concat(parts: list[Ragged], axis_tensor: Tensor | None, *, axis: int = 0) -> Ragged:
    """Along axis 0, the sequences of all parts follow one another."""
    if axis_tensor is not None:
        axis = int(axis_tensor)
    rows, lod = torch.cat([part.rows for part in parts], axis), parts[0].lod
    if lod and axis % rows.ndim == 0 and all(part.lod for part in parts):
        require(all(len(part.lod) == len(lod) for part in parts), "the LoD levels differ")
        lod = LoD.concat(part.lod for part in parts)
    return tuple.__new__(Ragged, (rows, lod))


def _stack_shape(parts: list[VarSpec], *, axis: int) -> VarSpec:
    shape = parts[0].shape
    require(all(shapes_fit(part.shape, shape) for part in parts), "the shapes differ")
    axis = axis_of(axis, len(shape) + 1)
    return parts[0].with_shape(*shape[:axis], len(parts), *shape[axis:])


@operator("X -> Y", infer=_stack_shape, lod_from="X")
def stack(parts: list[Tensor], *, axis: int = 0) -> Tensor:
    return torch.stack(parts, axis)


def _unstack_shape(x: VarSpec, *, axis: int, num: int) -> list[VarSpec]:
    axis = axis_of(axis, x.rank)
    if num < 1 or not sizes_fit(x.shape[axis], num):
        raise EnforceNotMet(f"num is {num}, but axis {axis} has size {x.shape[axis]}")
    return [x.with_shape(*_replace_axis(x.shape, axis) or (1,))] * num


@operator("X -> Y", infer=_unstack_shape)
def unstack(x: Tensor, *, axis: int = 0, num: int) -> list[Tensor]:
    if x.shape[axis] != num:
        raise EnforceNotMet(f"num is {num}, but axis {axis} has size {x.shape[axis]}")
    return list(x.unbind(axis) if x.ndim > 1 else x.split(1))


def _unbind_shape(x: VarSpec, *, axis: int) -> list[VarSpec]:
    axis = axis_of(axis, x.rank)
    if x.shape[axis] < 0:
        return []  # Only the program knows how many parts there are.
    part = x if axis else VarSpec(x.shape, x.dtype)
    return _unstack_shape(part, axis=axis, num=x.shape[axis])


@operator("X -> Out", infer=_unbind_shape)
def unbind(x: Ragged, *, axis: int = 0) -> list[Ragged]:
    """`unstack`, whose parts keep the LoD unless they are the rows."""
    lod = x.lod if axis_of(axis, x.rows.ndim) else NO_LOD
    return [Ragged(part, lod) for part in unstack(x.rows, axis=axis, num=x.rows.shape[axis])]


def _section_sizes(size: int, sections: Shape, num: int) -> list[int]:
    if num > 0:
        if size > 0 and size % num:
            raise EnforceNotMet(f"an axis of size {size} cannot be cut into {num} equal parts")
        return [size // num] * num
    require(sections.count(-1) <= 1, "only one section may be -1")
    if size < 0:
        return list(sections)
    rest = size - sum(section for section in sections if section != -1)
    sizes = [rest if section == -1 else section for section in sections]
    if min(sizes, default=-1) < 0 or sum(sizes) != size:
        raise EnforceNotMet(f"an axis of size {size} cannot be cut into {list(sections)}")
    return sizes


def _split_shape(
    x: VarSpec,
    axis_tensor: VarSpec | None,
    section_parts: list[VarSpec] | None,
    *,
    sections: Shape,
    num: int,
    axis: int,
) -> list[VarSpec]:
    if axis_tensor or not x.shape:
        return [x.with_shape(*[-1] * x.rank)] * (num or len(sections))
    axis = axis_of(axis, x.rank)
    sizes = sections if section_parts else _section_sizes(x.shape[axis], sections, num)
    whole = x if axis else VarSpec(x.shape, x.dtype)
    return [whole.with_shape(*_replace_axis(x.shape, axis, size)) for size in sizes]


@operator(
    "X, AxisTensor, SectionsTensorList -> Out",
    infer=_split_shape,
    sized_by=["AxisTensor", "SectionsTensorList"],
    no_grad=["AxisTensor", "SectionsTensorList"],
)
def split(
    x: Ragged,
    axis_tensor: Tensor | None,
    section_parts: list[Tensor] | None,
    *,
    sections: Shape = (),
    num: int = 0,
    axis: int = 0,
) -> list[Ragged]:
    """Cut into `num` equal parts, or into sections of which one may be -1, for the rest."""
    axis = axis_of(axis if axis_tensor is None else int(axis_tensor), x.rows.ndim)
    sections = int_list(sections, None, section_parts) if section_parts else sections
    sizes = _section_sizes(x.rows.shape[axis], sections, num)
    lod = x.lod if axis else NO_LOD
    # This skips the constructor's Python frame.
    return [tuple.__new__(Ragged, (part, lod)) for part in x.rows.split_with_sizes(sizes, axis)]


@concat.vjp
def _concat_vjp(grad: Any, parts: Any, axis_tensor: Any, *, axis: int) -> Any:
    sizes = [part.spec.shape[axis] for part in parts]
    if axis_tensor or min(sizes) < 0 or len({part.spec.dtype for part in parts}) > 1:
        return NotImplemented
    return bind(split, grad, sections=sizes, axis=axis), None


@split.vjp
def _split_vjp(grad: Any, axis_tensor: Any, *, axis: int) -> Any:
    return bind(concat, grad, axis_tensor, axis=axis)


@stack.vjp
def _stack_vjp(grad: Any, parts: Any, *, axis: int) -> Any:
    return (bind(unstack, grad, axis=axis, num=len(parts)),)


def _split_byref_shape(x: VarSpec, *, sections: Shape, num: int) -> list[VarSpec]:
    return _split_shape(x, None, None, sections=sections, num=num, axis=0)


@operator("X -> Out", infer=_split_byref_shape)
def split_byref(x: Tensor, *, sections: Shape = (), num: int = 0) -> list[Tensor]:
    """`split` along axis 0."""
    return list(x.split_with_sizes(_section_sizes(len(x), sections, num)))


def _check_times(times: Shape, rank: int, unknown: int | None = None) -> None:
    if len(times) != rank or any(count < 1 and count != unknown for count in times):
        raise EnforceNotMet(f"expand_times must be {rank} positive numbers, not {list(times)}")


def _expand_shape(x: VarSpec, *, expand_times: Shape) -> VarSpec:
    times = expand_times or [-1] * x.rank
    _check_times(times, x.rank, unknown=-1)
    return reshaped_spec(x, [product(pair) for pair in zip(x.shape, times)])


@operator(
    "X, ExpandTimes, expand_times_tensor -> Out",
    infer=_expand_shape,
    sized_by=["ExpandTimes", "expand_times_tensor"],
    no_grad=["ExpandTimes", "expand_times_tensor"],
)
def expand(
    x: Ragged,
    times_tensor: Tensor | None,
    times_parts: list[Tensor] | None,
    *,
    expand_times: Shape = (),
) -> Ragged:
    """Repeat the whole tensor so many times along each axis."""
    times = int_list(expand_times, times_tensor, times_parts)
    _check_times(times, x.rows.ndim)
    return with_rows(x, x.rows.repeat(times))


def _repeats_to_match(shape: Shape, target: Shape) -> list[int]:
    pairs = list(zip(shape, target))
    if len(shape) != len(target) or any(min(pair) > 0 and pair[1] % pair[0] for pair in pairs):
        raise EnforceNotMet("each size of target_tensor must be a multiple of that of X")
    return [wanted // (size or 1) for size, wanted in pairs]


def _expand_as_shape(x: VarSpec, target: VarSpec) -> VarSpec:
    _repeats_to_match(x.shape, target.shape)
    return x.with_shape(*target.shape)


@operator("X, target_tensor -> Out", infer=_expand_as_shape, no_grad=["target_tensor"])
def expand_as(x: Tensor, target: Tensor) -> Tensor:
    """Repeat the whole tensor until it has the target's shape."""
    return x.repeat(_repeats_to_match(x.shape, target.shape))
