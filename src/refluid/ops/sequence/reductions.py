"""Operators that combine the rows of each sequence."""

from dataclasses import replace

import torch
from torch import Tensor

from refluid import kernels
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.kernels import PoolType
from refluid.ops.checks import check_indices
from refluid.ops.registry import operator
from refluid.ops.rules import like_input, product, sizes_fit
from refluid.ops.sequence.rows import require_one_column, require_same_count
from refluid.ops.values import Ragged


def _one_level_less(x: VarSpec) -> VarSpec:
    return replace(x, lod_level=max(x.lod_level - 1, 0))


@operator("X -> Out", infer=_one_level_less, scratch=["MaxIndex"])
def sequence_pool(x: Ragged, *, pooltype: PoolType = "AVERAGE", pad_value: float = 0.0) -> Ragged:
    """Reduce each innermost sequence to one row. An empty sequence gives `pad_value`."""
    rows = kernels.segment_pool(x.rows, x.sequences, pooltype, empty=pad_value)
    return Ragged(rows, x.lod.outer)


def _one_score_a_row(x: VarSpec) -> VarSpec:
    require(sizes_fit(product(x.shape[1:]), 1), "X must have one value in each row")
    return x


@operator("X -> Out", infer=_one_score_a_row, lod_from="X")
def sequence_softmax(x: Ragged) -> Tensor:
    """A softmax over the rows of each sequence, which hold one score each."""
    scores, level = x.rows, x.sequences
    require_one_column("X", scores)
    if not level.total:
        return scores
    owners = torch.as_tensor(level.segment_ids, device=scores.device)
    offsets = torch.as_tensor(level.offsets, device=scores.device)
    peaks = torch.segment_reduce(scores.detach(), "max", offsets=offsets, unsafe=True)
    powers = (scores - peaks.index_select(0, owners)).exp_()
    sums = torch.zeros_like(peaks).index_add_(0, owners, powers)
    return powers / sums.index_select(0, owners)


@operator("X, Ids, Updates -> Out", infer=like_input, no_grad=["Ids"])
def sequence_scatter(x: Tensor, ids: Ragged, updates: Tensor) -> Tensor:
    """Add the updates of each sequence to its row of X, at the places that Ids gives."""
    level, width = ids.sequences, product(x.shape[1:])
    require_one_column("Ids", ids.rows)
    require_same_count("rows in X", len(x), "sequences in Ids", level.count)
    require_same_count("ids", level.total, "updates", updates.numel())
    check_indices("id", ids.rows, width)
    places = torch.as_tensor(level.segment_ids * width, device=x.device) + ids.rows.reshape(-1)
    return x.reshape(-1).index_add(0, places, updates.reshape(-1)).view(x.shape)
