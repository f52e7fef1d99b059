"""Sparse rows of inputs, and of gradients."""

from dataclasses import replace

import torch
from torch import Tensor

from refluid.core.checks import check_indices
from refluid.core.primitive import operator
from refluid.core.sparse import SparseRows
from refluid.core.transfers import to_device
from refluid.core.values import Ragged
from refluid.ir import VarSpec, VarType


def _dense(columns: VarSpec, *, width: int) -> VarSpec:
    level = max(columns.lod_level - 1, 0)
    return replace(columns, shape=(-1, width), dtype=VarType.FP32, lod_level=level)


@operator("Columns, Entries -> Out", infer=_dense, no_grad=True)
def v2_densify(columns: Ragged, entries: Tensor | None, *, width: int) -> Ragged:
    """A row for each innermost sequence of Columns, with the Entries, or ones, in those columns."""
    level, places = columns.sequences, columns.rows.reshape(-1)
    check_indices("column", places, width)
    owners = to_device(level.segment_ids, places.device)
    values = torch.ones(len(places), device=places.device) if entries is None else entries.view(-1)
    rows = values.new_zeros(level.count, width).index_put_((owners, places), values, True)
    return Ragged(rows, columns.lod.outer)


def _parts(x: VarSpec) -> tuple[VarSpec, VarSpec]:
    return VarSpec((-1,), VarType.INT64), x.with_shape(-1, *x.shape[1:])


@operator("X -> Ids, Rows", infer=_parts, no_grad=True)
def v2_gradient_rows(x: Tensor | SparseRows) -> tuple[Tensor, Tensor]:
    """The row numbers and the rows of a gradient, which a fetch of it would make dense.

    Of one that is dense already, these are the rows that are not all zeros.
    """
    if isinstance(x, SparseRows):
        return x.ids, x.values
    ids = x.reshape(len(x), -1).any(1).nonzero().view(-1)
    return ids, x[ids]
