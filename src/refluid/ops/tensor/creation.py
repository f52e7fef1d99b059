"""Tensors made from attributes, or from little more."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from refluid.core.dtypes import floats
from refluid.core.primitive import Tag, operator
from refluid.core.shapes import axis_of, like_input
from refluid.core.transfers import to_device, to_host
from refluid.core.values import TORCH_DTYPES, Ragged
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec, VarType
from refluid.ops.tensor.integer_lists import int_list


def shape_from_attr_or_tensor(
    shape_tensor: VarSpec | None, *, shape: Sequence[int], dtype: VarType
) -> VarSpec:
    """The rule for operators whose shape is an attribute, or the values of a tensor."""
    if shape_tensor and not shape:
        shape = (-1,) * max(shape_tensor.shape, default=0)
    return VarSpec(tuple(shape), dtype)


def constant(value: float, str_value: str, dtype: VarType) -> float:
    """The number to fill with. The text, if there is one, has more digits than the float."""
    if dtype.is_floating:
        return float(str_value or value)
    return int(str_value) if str_value.lstrip("-").isdigit() else int(float(str_value or value))


@operator(
    "ShapeTensor, ShapeTensorList, ValueTensor -> Out",
    infer=shape_from_attr_or_tensor,
    sized_by=["ShapeTensor", "ShapeTensorList"],
    no_grad=True,
    tags={Tag.FRESH},
)
def fill_constant(
    shape_tensor: Tensor | None,
    shape_parts: list[Tensor] | None,
    value_tensor: Tensor | None,
    *,
    shape: Sequence[int] = (),
    dtype: VarType = VarType.FP32,
    value: float = 0.0,
    str_value: str = "",
    device: torch.device,
) -> Tensor:
    number = constant(value, str_value, dtype) if value_tensor is None else value_tensor.item()
    size = int_list(shape, shape_tensor, shape_parts) or [1]
    # One integer is often a size or an index, which the host will want to read.
    if size == [1] and not dtype.is_floating:
        return to_device(torch.full(size, number, dtype=TORCH_DTYPES[dtype]), device)
    return torch.full(size, number, dtype=TORCH_DTYPES[dtype], device=device)


@fill_constant.on_scalars
def _constant_scalar(
    *tensors: VarSpec | None, shape: Sequence[int], dtype: VarType, value: float, str_value: str
) -> Callable[[], int] | None:
    if any(tensors) or tuple(shape) != (1,):
        return None
    number = int(constant(value, str_value, dtype))
    return lambda: number if dtype is VarType.INT64 else bool(number)


def batch_shape(
    like: Sequence[int], shape: Sequence[int], input_dim_idx: int, output_dim_idx: int
) -> list[int]:
    """`shape`, with one of its sizes taken from another tensor's."""
    sizes = list(shape)
    sizes[axis_of(output_dim_idx, len(shape))] = like[axis_of(input_dim_idx, len(like))]
    return sizes


def batch_size_like_shape(
    like: VarSpec, *, shape: Sequence[int], dtype: VarType, input_dim_idx: int, output_dim_idx: int
) -> VarSpec:
    known = like.shape or (-1,) * (input_dim_idx + 1)
    return VarSpec(tuple(batch_shape(known, shape, input_dim_idx, output_dim_idx)), dtype)


@operator("Input -> Out", infer=batch_size_like_shape, no_grad=True)
def fill_constant_batch_size_like(
    like: Ragged,
    *,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    dtype: VarType = VarType.FP32,
    value: float = 0.0,
    str_value: str = "",
) -> Tensor:
    """A constant with the input's batch size: its number of sequences, if it has them."""
    source = [like.lod[-1].count] if like.lod and input_dim_idx == 0 else like.rows.shape
    size = batch_shape(source, shape, input_dim_idx, output_dim_idx)
    return like.rows.new_full(size, constant(value, str_value, dtype), dtype=TORCH_DTYPES[dtype])


def shape_from_attr(*, shape: Sequence[int], dtype: VarType) -> VarSpec:
    return VarSpec(tuple(shape), dtype)


@operator("-> Out", infer=shape_from_attr)
def fill(
    *,
    value: Sequence[float],
    shape: Sequence[int],
    dtype: VarType = VarType.FP32,
    device: torch.device,
) -> Tensor:
    """A tensor of the listed values."""
    if len(value) != math.prod(shape):
        raise EnforceNotMet(f"{len(value)} values do not fill the shape {list(shape)}")
    return to_device(np.array(value).astype(dtype.numpy).reshape(shape), device)


@operator("-> Out", infer=shape_from_attr)
def assign_value(
    *,
    shape: Sequence[int],
    dtype: VarType,
    bool_values: Sequence[int] = (),
    fp32_values: Sequence[float] = (),
    int32_values: Sequence[int] = (),
    int64_values: Sequence[int] = (),
    fp64_bits: Sequence[int] = (),
    device: torch.device,
) -> Tensor:
    """The same from a list for each type. A program holds no doubles, so they come as bits."""
    doubles = np.array(fp64_bits, np.int64).view(np.float64).tolist()
    values = bool_values or fp32_values or int32_values or int64_values or doubles
    return fill(value=values, shape=shape, dtype=dtype, device=device)


@operator("X -> Out", infer=like_input, lod_from="X", no_grad=True)
def fill_zeros_like(x: Tensor) -> Tensor:
    return x.new_zeros(x.shape)


def _fill_any_like_shape(x: VarSpec, *, dtype: VarType | None) -> VarSpec:
    return x.with_dtype(dtype or x.dtype)


@operator("X -> Out", infer=_fill_any_like_shape, lod_from="X", no_grad=True)
def fill_any_like(x: Tensor, *, value: float = 0.0, dtype: VarType | None = None) -> Tensor:
    return x.new_full(x.shape, value, dtype=TORCH_DTYPES[dtype] if dtype else None)


def _diag_shape(diagonal: VarSpec) -> VarSpec:
    require(diagonal.rank == 1, "Diagonal must have one axis")
    return diagonal.with_shape(*diagonal.shape * 2)


@operator("Diagonal -> Out", infer=_diag_shape, no_grad=True)
def diag(diagonal: Tensor) -> Tensor:
    return diagonal.diag_embed()


def _range_shape(start: VarSpec) -> VarSpec:
    return start.with_shape(-1)


@operator("Start, End, Step -> Out", infer=_range_shape, no_grad=True)
def range_(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    """From `start` up to, but not including, `end`."""
    first, last, stride = (
        to_host(each).numpy(force=True).reshape(()) for each in (start, end, step)
    )
    if stride == 0 or (first != last and (first < last) != (stride > 0)):
        raise EnforceNotMet(f"steps of {stride} do not lead from {first} to {last}")
    is_integer = not start.is_floating_point()
    count = len(range(first, last, stride)) if is_integer else math.ceil((last - first) / stride)
    # Adding step after step, in the result's own precision, rounds as the original does.
    steps = np.full(count, stride, first.dtype)
    steps[:1] = first
    return to_device(steps.cumsum(dtype=first.dtype), start.device)


def _linspace_shape(start: VarSpec) -> VarSpec:
    return floats(start).with_shape(-1)


@operator("Start, Stop, Num -> Out", infer=_linspace_shape, no_grad=True)
def linspace(start: Tensor, stop: Tensor, num: Tensor) -> Tensor:
    """`num` evenly spaced numbers, from `start` to `stop` itself."""
    first, last, count = (to_host(each).item() for each in (start, stop, num))
    require(count > 0, f"Num must be positive, not {count}")
    return torch.linspace(first, last, int(count), dtype=start.dtype, device=start.device)


def _eye_shape(*, num_rows: int, num_columns: int, dtype: VarType) -> VarSpec:
    require(num_rows >= 0 and num_columns >= -1, "num_rows and num_columns cannot be negative")
    return VarSpec((num_rows, num_rows if num_columns == -1 else num_columns), dtype)


@operator("-> Out", infer=_eye_shape)
def eye(
    *, num_rows: int, num_columns: int = -1, dtype: VarType = VarType.FP32, device: torch.device
) -> Tensor:
    shape = _eye_shape(num_rows=num_rows, num_columns=num_columns, dtype=dtype).shape
    return torch.eye(*shape, dtype=TORCH_DTYPES[dtype], device=device)


@operator("X -> Out", infer=_fill_any_like_shape, lod_from="X", no_grad=True)
def fill_zeros_like2(x: Tensor, *, dtype: VarType = VarType.FP32) -> Tensor:
    return x.new_zeros(x.shape, dtype=TORCH_DTYPES[dtype])


@operator("Input -> Out", infer=lambda: VarSpec((1,), VarType.INT64), no_grad=True)
def size_(x: Tensor) -> Tensor:
    """The number of values."""
    return to_device(np.array([x.numel()], np.int64), x.device)


def _meshgrid_shape(vectors: list[VarSpec]) -> list[VarSpec]:
    require(all(each.rank == 1 for each in vectors), "each input must have one axis")
    return [each.with_shape(*(other.shape[0] for other in vectors)) for each in vectors]


@operator("X -> Out", infer=_meshgrid_shape)
def meshgrid(vectors: list[Tensor]) -> list[Tensor]:
    return [grid.contiguous() for grid in torch.meshgrid(vectors, indexing="ij")]
