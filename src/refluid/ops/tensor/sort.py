"""Sorting, top-k and argmax. Among equal values, the earlier one comes first."""

from collections.abc import Callable

import torch
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.shapes import axis_of
from refluid.core.transfers import to_host
from refluid.core.values import TORCH_DTYPES
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec, VarType


def _check_k(k: int, size: int) -> None:
    if k < 1 or 0 <= size < k:
        raise EnforceNotMet(f"k is {k}, but must be from 1 to the last axis's size, {size}")


def _top_k_shape(x: VarSpec, k_tensor: VarSpec | None, *, k: int) -> tuple[VarSpec, VarSpec]:
    if k_tensor is None:
        _check_k(k, x.shape[-1])
    values = x.with_shape(*x.shape[:-1], -1 if k_tensor else k)
    return values, values.with_dtype(VarType.INT64)


@operator("X, K -> Out, Indices", infer=_top_k_shape, lod_from="X", no_grad=["K"])
def top_k(x: Tensor, k_tensor: Tensor | None, *, k: int = 1) -> tuple[Tensor, Tensor]:
    """The `k` greatest values of the last axis in descending order, and their indices."""
    k = k if k_tensor is None else int(to_host(k_tensor))
    _check_k(k, x.shape[-1])
    if k == 1:
        return x.max(-1, keepdim=True)
    if not x.is_cpu:
        # Sorting is quicker than waiting to learn of ties.
        indices = x.argsort(dim=-1, descending=True, stable=True)[..., :k].contiguous()
        return x.gather(-1, indices), indices
    # torch leaves ties in any order. One more value shows whether there are any that matter.
    values, indices = x.detach().topk(min(k + 1, x.shape[-1]))
    tied = (values[..., 1:] == values[..., :-1]).any(-1)
    indices = indices[..., :k].contiguous()
    if tied.any():
        indices[tied] = x[tied].argsort(dim=-1, descending=True, stable=True)[..., :k]
    return x.gather(-1, indices), indices


def _argsort_shape(x: VarSpec, *, axis: int) -> tuple[VarSpec, VarSpec]:
    axis_of(axis, x.rank)
    return x, x.with_dtype(VarType.INT64)


@operator("X -> Out, Indices", infer=_argsort_shape, lod_from="X")
def argsort(x: Tensor, *, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    return x.sort(dim=axis, descending=descending, stable=True)


def _arg_reduce_shape(x: VarSpec, *, axis: int, keepdims: bool, dtype: VarType | None) -> VarSpec:
    if x.dtype in (VarType.BOOL, VarType.INT8):
        raise TypeError(f"it does not take {x.dtype.numpy} values: cast them first")
    require(dtype in (None, VarType.INT32, VarType.INT64), "dtype must be int32 or int64")
    axis = axis_of(axis, x.rank)
    shape = (*x.shape[:axis], *[1] * keepdims, *x.shape[axis + 1 :])
    return VarSpec(shape, dtype or VarType.INT64)


def _define_arg_reduce(name: str, extreme: Callable[..., tuple[Tensor, Tensor]]) -> None:
    @operator("X -> Out", name=name, infer=_arg_reduce_shape, no_grad=True)
    def arg_reduce(
        x: Tensor, *, axis: int, keepdims: bool = False, dtype: VarType | None = None
    ) -> Tensor:
        _, indices = extreme(x, axis, keepdims)
        return indices.to(TORCH_DTYPES[dtype]) if dtype else indices


_define_arg_reduce("arg_max", torch.max)
_define_arg_reduce("arg_min", torch.min)
