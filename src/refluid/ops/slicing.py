"""Regular parts of a tensor."""

from collections.abc import Sequence

from torch import Tensor

from refluid.errors import EnforceNotMet
from refluid.ir import NO_LOD, VarSpec
from refluid.ops.checks import integers
from refluid.ops.registry import operator
from refluid.ops.reshaping import Shape
from refluid.ops.rules import axis_of, sizes_fit
from refluid.ops.values import Ragged


def _check_bounds(axes: Shape, *bounds: Sequence[int]) -> None:
    for given in bounds:
        if len(given) != len(axes):
            raise EnforceNotMet(f"the axes {list(axes)} need one bound each, not {list(given)}")


def _decreased(shape: Shape, axes: Shape) -> list[int]:
    """The shape without the axes that a single index picks from."""
    for axis in axes:
        if not sizes_fit(shape[axis], 1):
            raise EnforceNotMet(f"the index on axis {axis} is out of range")
    return [size for axis, size in enumerate(shape) if axis not in axes] or [1]


def _declared_part(
    x: VarSpec, axes: Shape, bounds: list[Shape], infer_flags: Shape, decrease_axis: Shape
) -> VarSpec:
    """Bounds are unknown where their flag is -1, and where a tensor gives them all."""
    _check_bounds(axes, *filter(None, bounds))
    shape = list(x.shape)
    for index, given in enumerate(axes):
        axis = axis_of(given, x.rank)
        if shape[axis] < 0 or not all(bounds) or (infer_flags and infer_flags[index] == -1):
            shape[axis] = -1
            continue
        window = slice(*(each[index] for each in bounds))
        size, shape[axis] = shape[axis], len(range(shape[axis])[window])
        if size and not shape[axis]:
            raise EnforceNotMet(f"{window} takes nothing from axis {axis}, of size {size}")
    return x.with_shape(*_decreased(shape, decrease_axis))


def _sliced(
    x: VarSpec, *, axes: Shape, starts: Shape, ends: Shape, infer_flags: Shape, decrease_axis: Shape
) -> VarSpec:
    part = _declared_part(x, axes, [starts, ends], infer_flags, decrease_axis)
    return VarSpec(part.shape, part.dtype) if 0 in axes else part


@operator(
    "Input, StartsTensor, EndsTensor, StartsTensorList, EndsTensorList -> Out",
    infer=_sliced,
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
    starts = integers(starts, starts_tensor, start_parts)
    ends = integers(ends, ends_tensor, end_parts)
    _check_bounds(axes, starts, ends)
    rows = x.rows
    windows = [slice(None)] * rows.ndim
    for axis, start, end in zip(axes, starts, ends):
        # The end of an index that a tensor gives is the index plus one, even for the last item.
        windows[axis] = slice(start, end or None if axis in decrease_axis else end)
    rows = rows[tuple(windows)]
    if decrease_axis:
        rows = rows.view(_decreased(rows.shape, decrease_axis))
    return Ragged(rows, NO_LOD if 0 in axes else x.lod)
