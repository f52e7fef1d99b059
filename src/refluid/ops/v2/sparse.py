"""Sparse rows of inputs, and of gradients."""

from dataclasses import replace

import torch
from torch import Tensor

from refluid.core.checks import check_indices
from refluid.core.primitive import operator
from refluid.core.sparse import SparseRows
from refluid.core.transfers import level_array
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import VarSpec, VarType


def _densify_shape(columns: VarSpec, *, width: int) -> VarSpec:
    level = max(columns.lod_level - 1, 0)
    return replace(columns, shape=(-1, width), dtype=VarType.FP32, lod_level=level)


@operator("Columns, Entries -> Out", infer=_densify_shape, no_grad=True)
def v2_densify(columns: Ragged, entries: Tensor | None, *, width: int) -> Ragged:
    """A row for each innermost sequence of Columns, with the Entries, or ones, in those columns."""
    level, column_ids = columns.sequences, columns.rows.reshape(-1)
    check_indices("column", column_ids, width)
    row_ids = level_array(level, "segment_ids", column_ids.device)
    values = (
        torch.ones(len(column_ids), device=column_ids.device)
        if entries is None
        else entries.view(-1)
    )
    rows = values.new_zeros(level.count, width).index_put_((row_ids, column_ids), values, True)
    return Ragged(rows, columns.lod.outer)


def _gradient_rows_shape(x: VarSpec) -> tuple[VarSpec, VarSpec]:
    return VarSpec((-1,), VarType.INT64), x.with_shape(-1, *x.shape[1:])


@operator("X -> Ids, Rows", infer=_gradient_rows_shape, no_grad=True)
def v2_gradient_rows(x: Tensor | SparseRows) -> tuple[Tensor, Tensor]:
    """The row numbers and the rows of a gradient, which a fetch of it would make dense.

    Of one that is dense already, these are the rows that are not all zeros.
    """
    if isinstance(x, SparseRows):
        return x.ids, x.values
    ids = x.reshape(len(x), -1).any(1).nonzero().view(-1)
    return ids, x[ids]


def _select_columns_shape(x: VarSpec) -> VarSpec:
    return x.with_shape(x.shape[0], -1)


@operator("X, Columns -> Out", infer=_select_columns_shape, lod_from="X", no_grad=["Columns"])
def v2_select_columns(x: Tensor, columns: Ragged) -> Tensor:
    """From each row, the columns in its innermost sequence of Columns."""
    level = columns.sequences
    require(level.count == len(x), f"there are {level.count} selections for {len(x)} rows")
    require((level.lengths == level.longest).all(), "each row must select as many columns")
    check_indices("column", columns.rows, x.shape[1])
    return x.gather(1, columns.rows.view(level.count, level.longest))
