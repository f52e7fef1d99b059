"""Tensors made from attributes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from refluid.ir import VarSpec, VarType
from refluid.ops.checks import integers
from refluid.ops.registry import operator
from refluid.ops.values import TORCH_DTYPES


def of_given_shape(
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


@operator("ShapeTensor, ShapeTensorList, ValueTensor -> Out", infer=of_given_shape, no_grad=True)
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
    size = integers(shape, shape_tensor, shape_parts) or [1]
    return torch.full(size, number, dtype=TORCH_DTYPES[dtype], device=device)
