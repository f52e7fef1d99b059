"""Looks up rows of a table."""

import torch
from torch import Tensor

from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec
from refluid.kernels.checks import check_indices
from refluid.ops.registry import operator


def _row_for_each_id(table: VarSpec, ids: VarSpec) -> VarSpec:
    require(table.rank == 2, "W must be a matrix")
    return table.with_shape(*ids.shape, table.shape[1])


def _row_in_place_of_id(table: VarSpec, ids: VarSpec) -> VarSpec:
    require(ids.shape[-1] in (1, -1), "the last axis of Ids must be 1: fluid.embedding takes any")
    return _row_for_each_id(table, ids.with_shape(*ids.shape[:-1]))


@operator("W, Ids -> Out", infer=_row_for_each_id, lod_from="Ids", no_grad=["Ids"])
def lookup_table_v2(
    table: Tensor, ids: Tensor, *, is_sparse: bool = False, padding_idx: int = -1
) -> Tensor:
    """The table's row for each id, and zeros for `padding_idx`."""
    if not ids.is_cpu:
        # On a GPU a bad id would end the process. On the CPU torch raises, and checking can wait.
        check_indices("id", ids, len(table))
    try:
        rows = torch.embedding(table, ids, sparse=is_sparse and table.is_leaf)
    except (IndexError, RuntimeError):
        check_indices("id", ids, len(table))
        raise
    return rows if padding_idx == -1 else rows.masked_fill((ids == padding_idx).unsqueeze(-1), 0)


@operator("W, Ids -> Out", infer=_row_in_place_of_id, lod_from="Ids", no_grad=["Ids"])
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
        return rows.new_zeros(*kept.shape, table.shape[1]).index_put((kept,), rows)
    return lookup_table_v2(table, ids.squeeze(-1), is_sparse=is_sparse, padding_idx=padding_idx)
