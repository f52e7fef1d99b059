"""The distinct values of a vector, in the order in which they first appear."""

import torch
from torch import Tensor

from refluid.core.dtypes import ints, numbers
from refluid.core.primitive import operator
from refluid.core.values import TORCH_DTYPES
from refluid.errors import require
from refluid.ir import VarSpec, VarType


def _unique_with_counts_shape(x: VarSpec, *, dtype: VarType) -> tuple[VarSpec, VarSpec, VarSpec]:
    require(numbers(x).rank == 1, "X must have one axis")
    index = ints(x.with_dtype(dtype))
    return x.with_shape(-1), index, index.with_shape(-1)


@operator("X -> Out, Index, Count", infer=_unique_with_counts_shape, no_grad=True)
def unique_with_counts(x: Tensor, *, dtype: VarType) -> tuple[Tensor, Tensor, Tensor]:
    """The values, the place among them of each of `x`, and how often each occurs."""
    _, groups, counts = x.unique(return_inverse=True, return_counts=True)
    places = torch.arange(len(x), device=x.device)
    firsts = torch.empty_like(counts).scatter_reduce(0, groups, places, "amin", include_self=False)
    firsts, order = firsts.sort()
    index_type = TORCH_DTYPES[dtype]
    return x[firsts], order.argsort()[groups].to(index_type), counts[order].to(index_type)


def _unique_shape(x: VarSpec, *, dtype: VarType) -> tuple[VarSpec, VarSpec]:
    return _unique_with_counts_shape(x, dtype=dtype)[:2]


@operator("X -> Out, Index", infer=_unique_shape, no_grad=True)
def unique(x: Tensor, *, dtype: VarType) -> tuple[Tensor, Tensor]:
    return unique_with_counts(x, dtype=dtype)[:2]
