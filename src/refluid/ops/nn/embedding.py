"""Looks up rows of a table."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from refluid.core.checks import check_indices
from refluid.core.primitive import operator
from refluid.core.shapes import like_input
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec


def _row_for_each_id(table: VarSpec, ids: VarSpec) -> VarSpec:
    require(table.rank == 2, "W must be a matrix")
    return table.with_shape(*ids.shape, table.shape[1])


def _row_in_place_of_id(table: VarSpec, ids: VarSpec) -> VarSpec:
    require(ids.shape[-1] in (1, -1), "the last axis of Ids must be 1: fluid.embedding takes any")
    return _row_for_each_id(table, ids.with_shape(*ids.shape[:-1]))


class SharedTable(NamedTuple):
    """A table in training that is looked up many times. The rows' gradients are summed at once."""

    values: Tensor
    # It stands for the table on the tape, and makes autograd wait for every lookup.
    token: Tensor
    lookups: list[tuple[Tensor, Tensor]]


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, token: Tensor, table: SharedTable, ids: Tensor) -> Tensor:
        ctx.lookups, ctx.ids = table.lookups, ids
        return torch.embedding(table.values, ids)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, None]:
        ctx.lookups.append((ctx.ids.reshape(-1), grad.reshape(-1, grad.shape[-1])))
        return None, None, None


class _TableGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, lookups: list[Any], sparse: bool) -> Tensor:
        ctx.lookups, ctx.height, ctx.sparse = lookups, len(table), sparse
        return table.new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None, None]:
        ids, grads = map(torch.cat, zip(*ctx.lookups))
        ctx.lookups.clear()
        summed = torch.ops.aten.embedding_backward(grads, ids, ctx.height, -1, False, ctx.sparse)
        return summed, None, None


@operator("W -> Out", infer=like_input, internal=True)
def share_table(table: Tensor, *, is_sparse: bool) -> Tensor | SharedTable:
    if not (table.requires_grad and table.ndim == 2):
        return table
    lookups: list[tuple[Tensor, Tensor]] = []
    token = _TableGradient.apply(table, lookups, is_sparse and table.is_leaf)
    return SharedTable(table.detach(), token, lookups)


@operator("W, Ids -> Out", infer=_row_for_each_id, lod_from="Ids", no_grad=["Ids"])
def lookup_table_v2(
    table: Tensor | SharedTable, ids: Tensor, *, is_sparse: bool = False, padding_idx: int = -1
) -> Tensor:
    """The table's row for each id, and zeros for `padding_idx`."""
    height = len(table.values if isinstance(table, SharedTable) else table)
    if not ids.is_cpu:
        # On a GPU a bad id would end the process. On the CPU torch raises, and checking can wait.
        check_indices("id", ids, height)
    try:
        if isinstance(table, SharedTable):
            rows = _Lookup.apply(table.token, table, ids)
        else:
            rows = torch.embedding(table, ids, sparse=is_sparse and table.is_leaf)
    except (IndexError, RuntimeError):
        check_indices("id", ids, height)
        raise
    return rows if padding_idx == -1 else rows.masked_fill((ids == padding_idx).unsqueeze(-1), 0)


@operator("W, Ids -> Out", infer=_row_in_place_of_id, lod_from="Ids", no_grad=["Ids"])
def lookup_table(
    table: Tensor | SharedTable,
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
