"""Looks up rows of a table."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from refluid.core.checks import check_indices, checked_indices
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag, operator
from refluid.core.shapes import axis_size
from refluid.core.sparse import SparseRows
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec, VarType


def _lookup_table_v2_shape(table: VarSpec, ids: VarSpec) -> VarSpec:
    require(table.rank == 2, "W must be a matrix")
    return table.with_shape(*ids.shape, table.shape[1])


def _lookup_table_shape(table: VarSpec, ids: VarSpec) -> VarSpec:
    require(ids.shape[-1] in (1, -1), "the last axis of Ids must be 1: fluid.embedding takes any")
    return _lookup_table_v2_shape(table, ids.with_shape(*ids.shape[:-1]))


def _embedding_shape(table: VarSpec, ids: VarSpec) -> VarSpec:
    return table.with_shape(*ids.shape, axis_size(table, -1)) if ids.rank else table.with_shape()


@operator("W, Ids -> Out", infer=_embedding_shape, no_grad=["Ids"], internal=True)
def embedding(table: Tensor, ids: Tensor, *, is_sparse: bool) -> Tensor:
    return torch.embedding(table, ids, sparse=is_sparse and table.is_leaf)


@operator(
    "W, Ids -> Out",
    infer=_lookup_table_v2_shape,
    lod_from="Ids",
    no_grad=["Ids"],
    tags={Tag.LOOKUP},
)
def lookup_table_v2(
    table: Tensor, ids: Tensor, *, is_sparse: bool = False, padding_idx: int = -1
) -> Tensor:
    """The table's row for each id, and zeros for `padding_idx`."""
    if not ids.is_cpu:
        # On a GPU a bad id would end the process. On the CPU torch raises, and checking can wait.
        ids = checked_indices("id", ids, len(table))
    try:
        rows = embedding(table, ids, is_sparse=is_sparse)
    except (IndexError, RuntimeError):
        check_indices("id", ids, len(table))
        raise
    return rows if padding_idx == -1 else rows.masked_fill((ids == padding_idx).unsqueeze(-1), 0)


@operator(
    "W, Ids -> Out", infer=_lookup_table_shape, lod_from="Ids", no_grad=["Ids"], tags={Tag.LOOKUP}
)
def lookup_table(
    table: Tensor,
    ids: Tensor,
    *,
    is_sparse: bool = False,
    padding_idx: int = -1,
    skip_minus_one: bool = False,
) -> Tensor:
    """The same for ids whose last axis is 1, which the row replaces.

    `paddle.v2` sets `skip_minus_one`: an id of -1 gives zeros, and is in no gradient.
    """
    if ids.shape[-1] != 1:
        raise EnforceNotMet("the last axis of Ids must be 1")
    if skip_minus_one and -1 in ids:
        kept = ids.squeeze(-1) != -1
        rows = lookup_table(table, ids[kept], is_sparse=is_sparse, padding_idx=padding_idx)
        return rows.new_zeros(*kept.shape, rows.shape[1]).index_put((kept,), rows)
    return lookup_table_v2(table, ids.squeeze(-1), is_sparse=is_sparse, padding_idx=padding_idx)


lookup_table_v2.rowwise(lambda: ["Ids"])
lookup_table.rowwise(lambda table, ids: ["Ids"] if ids.rank > 1 else [])


@operator(
    "Ids -> Unique, Index",
    infer=lambda ids: (ids.with_shape(-1, 1), ids.with_shape(ids.shape[0])),
    lod_from={"Index": "Ids"},
    no_grad=True,
    internal=True,
)
def unique_ids(ids: Tensor) -> tuple[Tensor, Tensor]:
    """A column's ids in the order that they first come, and the place of each row's among them."""
    places: dict[int, int] = {}
    index = [places.setdefault(each, len(places)) for each in ids.reshape(-1).tolist()]
    return ids.new_tensor(list(places)).view(-1, 1), ids.new_tensor(index)


@operator(
    "Grad, W, Ids -> Out",
    infer=lambda grad, table: replace(table, kind=VarType.SELECTED_ROWS),
    shape_only=["W"],
    no_grad=True,
    internal=True,
)
def lookup_table_grad(grad: Tensor, table: Tensor, ids: Tensor, *, padding_idx: int) -> SparseRows:
    if not ids.is_cpu:
        ids = checked_indices("id", ids, len(table))
    ids, rows = ids.reshape(-1).long(), grad.reshape(ids.numel(), table.shape[1])
    if padding_idx != -1:
        rows = rows.masked_fill((ids == padding_idx).unsqueeze(-1), 0)
    return SparseRows(ids, rows, len(table))


@lookup_table.vjp
@lookup_table_v2.vjp
def _lookup_vjp(
    grad: Any, table: Any, ids: Any, *, padding_idx: int, skip_minus_one: bool = False
) -> Any:
    if skip_minus_one:
        return NotImplemented
    return bind(lookup_table_grad, grad, table, ids, padding_idx=padding_idx)
