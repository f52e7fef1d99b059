"""Reads and writes a tensor at indices that are data."""

import torch
from torch import Tensor

from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec, VarType
from refluid.ops.checks import check_indices
from refluid.ops.registry import operator
from refluid.ops.reshaping import Shape
from refluid.ops.rules import sizes_fit
from refluid.ops.values import TORCH_DTYPES


def _require_column(shape: Shape) -> None:
    if len(shape) > 2 or (len(shape) == 2 and not sizes_fit(shape[1], 1)):
        raise EnforceNotMet(f"the indices must have shape [n] or [n, 1], not {list(shape)}")


def _row_numbers(index: Tensor, rows: int) -> Tensor:
    _require_column(index.shape)
    check_indices("index", index, rows)
    return index.flatten()


def _row_for_each_index(x: VarSpec, index: VarSpec) -> VarSpec:
    _require_column(index.shape)
    return x.with_shape(index.shape[0], *x.shape[1:])


@operator("X, Index -> Out", infer=_row_for_each_index, no_grad=["Index"])
def gather(x: Tensor, index: Tensor) -> Tensor:
    """The row of `x` for each index."""
    return x.index_select(0, _row_numbers(index, x.shape[0]))


def _on_new_axis(
    x: VarSpec, depth_tensor: VarSpec | None, *, depth: int, dtype: VarType
) -> VarSpec:
    return VarSpec((*x.shape, -1 if depth_tensor else depth), dtype)


def _on_last_axis(
    x: VarSpec, depth_tensor: VarSpec | None, *, depth: int, dtype: VarType
) -> VarSpec:
    require(sizes_fit(x.shape[-1], 1), "the last axis of X must be 1: fluid.one_hot takes any")
    return _on_new_axis(x.with_shape(*x.shape[:-1]), depth_tensor, depth=depth, dtype=dtype)


@operator("X, depth_tensor -> Out", infer=_on_new_axis, lod_from="X", no_grad=True)
def one_hot_v2(
    ids: Tensor,
    depth_tensor: Tensor | None,
    *,
    depth: int = -1,
    dtype: VarType = VarType.FP32,
    allow_out_of_range: bool = False,
) -> Tensor:
    """A row of `depth` zeros for each id, with a one at the id."""
    depth = depth if depth_tensor is None else int(depth_tensor)
    require(depth > 0, "depth must be positive")
    places = ids.unsqueeze(-1).long()
    out = ids.new_zeros((*ids.shape, depth), dtype=TORCH_DTYPES[dtype])
    if allow_out_of_range:
        nearest = places.clamp(0, depth - 1)
        return out.scatter_(-1, nearest, torch.eq(nearest, places).to(out.dtype))
    check_indices("id", ids, depth)
    return out.scatter_(-1, places, 1)


@operator("X, depth_tensor -> Out", infer=_on_last_axis, lod_from="X", no_grad=True)
def one_hot(
    ids: Tensor,
    depth_tensor: Tensor | None,
    *,
    depth: int = -1,
    dtype: VarType = VarType.FP32,
    allow_out_of_range: bool = False,
) -> Tensor:
    """The same for ids whose last axis is 1, which the row replaces."""
    require(ids.shape[-1] == 1, "the last axis of X must be 1")
    return one_hot_v2(
        ids[..., 0], depth_tensor, depth=depth, dtype=dtype, allow_out_of_range=allow_out_of_range
    )
