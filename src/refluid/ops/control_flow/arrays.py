"""Tensor arrays: the lists that a loop reads and writes by its counter."""

from dataclasses import replace

import torch
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.shapes import axis_of, join, product
from refluid.core.transfers import to_device
from refluid.core.values import Ragged, TensorArray
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec, VarType
from refluid.ops.control_flow.blocks import Number


def array_of(item: VarSpec) -> VarSpec:
    return replace(item, kind=VarType.LOD_TENSOR_ARRAY)


def item_of(array: VarSpec) -> VarSpec:
    return replace(array, kind=VarType.LOD_TENSOR)


def length_shape() -> VarSpec:
    return VarSpec((1,), VarType.INT64)


def _check_index(index: VarSpec) -> None:
    require(product(index.shape) in (1, -1), "I must hold one number")


def _write_to_array_declared_shape(x: VarSpec, index: VarSpec) -> VarSpec:
    _check_index(index)
    return array_of(x)


def _write_to_array_shape(x: VarSpec, index: VarSpec, array: VarSpec) -> VarSpec:
    return join(array, _write_to_array_declared_shape(x, index))


def _read_from_array_shape(array: VarSpec, index: VarSpec) -> VarSpec:
    _check_index(index)
    return item_of(array)


@operator(
    "X, I, @Out -> Out",
    infer=_write_to_array_shape,
    declares=_write_to_array_declared_shape,
    no_grad=["I"],
)
def write_to_array(x: Ragged, index: Number, array: TensorArray) -> TensorArray:
    """Put X at an index. The array grows as far as it must."""
    require(x.rows is not None, "X has no value")
    return array.written(int(index), x)


@operator("X, I -> Out", infer=_read_from_array_shape, no_grad=["I"])
def read_from_array(array: TensorArray, index: Number) -> Ragged:
    return array[int(index)]


@operator("X -> Out", infer=length_shape, no_grad=True)
def lod_array_length(array: TensorArray, *, device: torch.device) -> Tensor:
    return torch.full((1,), len(array), device=device)


lod_array_length.on_scalars(lambda: len)


def _tensor_array_to_tensor_shape(
    x: VarSpec, *, axis: int, use_stack: bool
) -> tuple[VarSpec, VarSpec]:
    shape = list(x.shape)
    if shape:
        at = axis_of(axis, x.rank + use_stack)
        shape[at : at + (not use_stack)] = [-1]
    return VarSpec(tuple(shape), x.dtype), VarSpec((-1,), VarType.INT32)


@operator("X -> Out, OutIndex", infer=_tensor_array_to_tensor_shape)
def tensor_array_to_tensor(
    array: TensorArray, *, axis: int = 0, use_stack: bool = False
) -> tuple[Tensor, Tensor]:
    """Concatenate or stack the items. OutIndex has the size of each along the axis."""
    items = array.tensors()
    require(items, "the array is empty")
    joined = torch.stack(items, axis) if use_stack else torch.cat(items, axis)
    sizes = [item.shape[axis] if -item.ndim <= axis < item.ndim else 1 for item in items]
    return joined, to_device(torch.tensor(sizes, dtype=torch.int32), joined.device)


def _split_steps_shape(inputs: list[VarSpec]) -> list[VarSpec]:
    return [array_of(x.with_shape(*x.shape[1:] or (1,)) if x.shape else x) for x in inputs]


@operator("X -> Out", infer=_split_steps_shape, internal=True)
def split_steps(inputs: list[Tensor], *, reverse: bool) -> list[TensorArray]:
    """Each input as an array of its slices along axis 0."""
    counts = [len(x) for x in inputs]
    if len(set(counts)) > 1:
        raise EnforceNotMet(f"the step inputs have different numbers of steps: {counts}")
    # No tensor has rank 0.
    slices = (x.unbind() if x.ndim > 1 else x.unsqueeze(1).unbind() for x in inputs)
    return [TensorArray(map(Ragged, each[::-1] if reverse else each)) for each in slices]


def _stack_steps_shape(array: VarSpec) -> VarSpec:
    return item_of(array.with_shape(-1, *array.shape) if array.shape else array)


@operator("X -> Out", infer=_stack_steps_shape, internal=True)
def stack_steps(array: TensorArray, *, reverse: bool, device: torch.device) -> Tensor:
    if not array:
        return array.blank(device, stacked=True).rows
    return torch.stack(array.tensors()[:: -1 if reverse else 1])
