"""Reads and writes a tensor at indices that are data."""

import torch
from torch import Tensor

from refluid.core.checks import checked_indices
from refluid.core.dtypes import ints
from refluid.core.primitive import operator
from refluid.core.shapes import axis_of, require_shape, shapes_fit, sizes_fit
from refluid.core.values import TORCH_DTYPES, Ragged
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec, VarType
from refluid.ops.tensor.reshaping import Shape, with_rows


def _require_column(shape: Shape) -> None:
    if len(shape) > 2 or (len(shape) == 2 and not sizes_fit(shape[1], 1)):
        raise EnforceNotMet(f"the indices must have shape [n] or [n, 1], not {list(shape)}")


def _row_indices(index: Tensor, rows: int) -> Tensor:
    _require_column(index.shape)
    return checked_indices("index", index, rows).flatten()


def _gather_shape(x: VarSpec, index: VarSpec) -> VarSpec:
    _require_column(index.shape)
    return x.with_shape(index.shape[0], *x.shape[1:])


@operator("X, Index -> Out", infer=_gather_shape, no_grad=["Index"])
def gather(x: Tensor, index: Tensor) -> Tensor:
    """The row of `x` for each index."""
    return x.index_select(0, _row_indices(index, x.shape[0]))


def _index_select_shape(x: VarSpec, index: VarSpec, *, dim: int) -> VarSpec:
    _require_column(index.shape)
    axis = axis_of(dim, len(x.shape))
    return x.with_shape(*x.shape[:axis], index.shape[0], *x.shape[axis + 1 :])


@operator("X, Index -> Out", infer=_index_select_shape, no_grad=["Index"])
def index_select(x: Tensor, index: Tensor, *, dim: int = 0) -> Tensor:
    """The slice of `x` along `dim` for each index."""
    axis = axis_of(dim, x.ndim)
    return x.index_select(axis, _row_indices(index, x.shape[axis]))


def _scatter_shape(x: VarSpec, ids: VarSpec, updates: VarSpec) -> VarSpec:
    require_shape("Updates", updates.shape, _gather_shape(x, ids).shape)
    return x


@operator("X, Ids, Updates -> Out", infer=_scatter_shape, no_grad=["Ids"])
def scatter(x: Tensor, ids: Tensor, updates: Tensor, *, overwrite: bool = True) -> Tensor:
    """Replace rows. A row named several times gets its last update, or else their sum."""
    rows = _row_indices(ids, len(x)).long()
    require_shape("Updates", updates.shape, (len(rows), *x.shape[1:]))
    if not overwrite:
        return x.index_fill(0, rows, 0).index_add(0, rows, updates)
    order = torch.arange(len(rows), device=x.device)
    last = rows.new_zeros(len(x)).scatter_reduce_(0, rows, order, "amax")
    winners = order[last[rows] == order]
    return x.index_copy(0, rows[winners], updates.index_select(0, winners))


def _indexed_sizes(shape: Shape, index_shape: Shape) -> tuple[int, ...]:
    """The shape of what an index picks, when its last axis holds coordinates."""
    if not 0 <= index_shape[-1] <= len(shape):
        raise EnforceNotMet(f"the last axis of Index must have a size from 0 to {len(shape)}")
    return (*index_shape[:-1], *shape[index_shape[-1] :]) or (1,)


def _flatten_indices(x: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """`x` with the axes that the coordinates cover merged, and the rows that they name there."""
    depth = index.shape[-1]
    rows = index.new_zeros(index.shape[:-1], dtype=torch.int64)
    for size, coordinates in zip(x.shape, index.unbind(-1)):
        rows = rows * size + checked_indices("index", coordinates, size)
    return x.flatten(0, depth - 1) if depth else x.unsqueeze(0), rows.flatten()


def _gather_nd_shape(x: VarSpec, index: VarSpec) -> VarSpec:
    return x.with_shape(*_indexed_sizes(x.shape, index.shape))


@operator("X, Index -> Out", infer=_gather_nd_shape, no_grad=["Index"])
def gather_nd(x: Ragged, index: Tensor) -> Ragged:
    """The part of `x` at each list of coordinates."""
    shape = _indexed_sizes(x.rows.shape, index.shape)
    table, rows = _flatten_indices(x.rows, index)
    return with_rows(x, table.index_select(0, rows).view(shape))


def _scatter_nd_add_shape(x: VarSpec, index: VarSpec, updates: VarSpec) -> VarSpec:
    require_shape("Updates", updates.shape, _indexed_sizes(x.shape, index.shape))
    return x


@operator("X, Index, Updates -> Out", infer=_scatter_nd_add_shape, lod_from="X", no_grad=["Index"])
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    """Add an update to the part of `x` at each list of coordinates."""
    require_shape("Updates", updates.shape, _indexed_sizes(x.shape, index.shape))
    table, rows = _flatten_indices(x, index)
    return table.index_add(0, rows, updates.reshape(len(rows), *table.shape[1:])).view(x.shape)


def _multiplex_shape(ids: VarSpec, candidates: list[VarSpec]) -> VarSpec:
    first = candidates[0]
    require(all(shapes_fit(each.shape, first.shape) for each in candidates), "the shapes differ")
    require_shape("Ids", ids.shape, (first.shape[0], 1))
    return first


@operator("Ids, X -> Out", infer=_multiplex_shape, no_grad=["Ids"])
def multiplex(ids: Tensor, candidates: list[Tensor]) -> Tensor:
    """Each row from the candidate that its id names."""
    count = len(candidates[0])
    require_shape("Ids", ids.shape, (count, 1))
    rows = torch.arange(count, device=ids.device)
    return torch.stack(candidates)[_row_indices(ids, len(candidates)), rows]


def _where_shape(condition: VarSpec, x: VarSpec, y: VarSpec) -> VarSpec:
    require(shapes_fit(condition.shape, x.shape), "Condition and X must have one shape")
    require_shape("Y", y.shape, x.shape)
    return x


@operator("Condition, X, Y -> Out", infer=_where_shape, lod_from="X", no_grad=["Condition"])
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    require(condition.shape == x.shape == y.shape, "the shapes differ")
    return torch.where(condition, x, y)


def _where_index_shape(condition: VarSpec) -> VarSpec:
    return VarSpec((-1, condition.rank), VarType.INT64)


@operator("Condition -> Out", infer=_where_index_shape, no_grad=True)
def where_index(condition: Tensor) -> Tensor:
    """The coordinates of the values that are true."""
    return condition.nonzero()


def _one_hot_v2_shape(
    x: VarSpec, depth_tensor: VarSpec | None, *, depth: int, dtype: VarType
) -> VarSpec:
    return VarSpec((*x.shape, -1 if depth_tensor else depth), dtype)


def _one_hot_shape(
    x: VarSpec, depth_tensor: VarSpec | None, *, depth: int, dtype: VarType
) -> VarSpec:
    require(sizes_fit(x.shape[-1], 1), "the last axis of X must be 1: fluid.one_hot takes any")
    return _one_hot_v2_shape(x.with_shape(*x.shape[:-1]), depth_tensor, depth=depth, dtype=dtype)


@operator("X, depth_tensor -> Out", infer=_one_hot_v2_shape, lod_from="X", no_grad=True)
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
    indices = ids.unsqueeze(-1).long()
    out = ids.new_zeros((*ids.shape, depth), dtype=TORCH_DTYPES[dtype])
    if allow_out_of_range:
        nearest = indices.clamp(0, depth - 1)
        return out.scatter_(-1, nearest, torch.eq(nearest, indices).to(out.dtype))
    return out.scatter_(-1, checked_indices("id", ids, depth).long().unsqueeze(-1), 1)


@operator("X, depth_tensor -> Out", infer=_one_hot_shape, lod_from="X", no_grad=True)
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


def _index_sample_shape(x: VarSpec, index: VarSpec) -> VarSpec:
    require(x.rank == ints(index).rank == 2, "X and Index must be matrices")
    require(sizes_fit(x.shape[0], index.shape[0]), "Index must have a row for each row of X")
    return index.with_dtype(x.dtype)


@operator("X, Index -> Out", infer=_index_sample_shape, lod_from="Index", no_grad=["Index"])
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """From each row of `x`, the columns that the same row of `index` lists."""
    require(len(x) == len(index), "Index must have a row for each row of X")
    index = checked_indices("index", index, x.shape[1])
    return x.gather(1, index.long())


def _shard_index_shape(x: VarSpec, *, index_num: int, nshards: int, shard_id: int) -> VarSpec:
    require(ints(x).rank >= 2 and sizes_fit(x.shape[-1], 1), "X needs a last axis of size 1")
    require(index_num > 0, f"index_num must be positive, not {index_num}")
    require(0 <= shard_id < nshards, f"shard_id {shard_id} is outside [0, {nshards})")
    return x


@operator("X -> Out", infer=_shard_index_shape, lod_from="X", no_grad=True)
def shard_index(
    x: Tensor, *, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Tensor:
    """Each index's place in one of several equal shards, or `ignore_value` if it is in another."""
    x = checked_indices("index", x, index_num)
    size = -(-index_num // nshards)
    return torch.where(x // size == shard_id, x % size, ignore_value)
