"""Reductions over the rows of each sequence, which many operators share."""

import math
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from refluid.core.checks import check_rows, check_size
from refluid.core.interpreter import bind
from refluid.core.primitive import operator
from refluid.core.shapes import like_input
from refluid.core.transfers import level_array, to_device
from refluid.errors import EnforceNotMet
from refluid.ir import Level, VarSpec, VarType

PoolType = Literal["AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST"]
_POOL_TYPES = get_args(PoolType)


def flat_rows(rows: Tensor, level: Level) -> Tensor:
    check_rows(level, len(rows))
    return rows if rows.dim() == 2 else rows.reshape(level.total, math.prod(rows.shape[1:]))


def _with_height(rows: VarSpec, height: int) -> VarSpec:
    return rows.with_shape(height, *rows.shape[1:]) if rows.rank else rows


def _pooled_shape(rows: VarSpec, *, level: Level) -> VarSpec:
    return _with_height(rows, level.count)


@operator("X -> Out", infer=lambda rows, *, level: _with_height(rows, level.total), internal=True)
def segment_repeat(rows: Tensor, *, level: Level) -> Tensor:
    """Each row, as many times as its sequence is long."""
    return rows.index_select(0, level_array(level, "segment_ids", rows.device))


@operator("X -> Out", infer=_pooled_shape, internal=True)
def segment_sum(matrix: Tensor, *, level: Level) -> Tensor:
    sequences = level_array(level, "segment_ids", matrix.device)
    return matrix.new_zeros(level.count, matrix.shape[1]).index_add(0, sequences, matrix)


@segment_sum.vjp
def _segment_sum_vjp(grad: Any, *, level: Level) -> Any:
    return bind(segment_repeat, grad, level=level)


def _argmax_shape(rows: VarSpec, *, level: Level) -> VarSpec:
    return _pooled_shape(rows, level=level).with_dtype(VarType.INT64)


@operator("X -> Out", infer=_argmax_shape, no_grad=True, internal=True)
def segment_argmax(rows: Tensor, *, level: Level) -> Tensor:
    """The batch row of each sequence's first maximum, or of its first NaN, or -1 if it is empty."""
    matrix = flat_rows(rows.detach(), level)
    sequences = level_array(level, "segment_ids", matrix.device)[:, None].expand_as(matrix)
    shape = level.count, matrix.shape[1]
    peaks = matrix.new_zeros(shape).scatter_reduce(0, sequences, matrix, "amax", include_self=False)
    at_peak = (matrix == peaks.gather(0, sequences)) | matrix.isnan()
    numbers = torch.arange(level.total, device=matrix.device)[:, None].where(at_peak, level.total)
    none = numbers.new_full(shape, -1)
    places = none.scatter_reduce(0, sequences, numbers, "amin", include_self=False)
    return places.view(level.count, *rows.shape[1:])


def segment_pool(rows: Tensor, level: Level, pooltype: str, empty: float = 0.0) -> Tensor:
    """One row a sequence, or `empty` if it has none. The first of tied maxima gets the gradient."""
    if pooltype not in _POOL_TYPES:
        raise EnforceNotMet(f"the pool type {pooltype!r} is not one of {', '.join(_POOL_TYPES)}")
    matrix = flat_rows(rows, level)
    if pooltype in ("AVERAGE", "SUM", "SQRT") or not level.total:
        pooled = segment_sum(matrix, level=level)
        if pooltype in ("AVERAGE", "SQRT"):
            lengths = (
                level_array(level, "lengths", rows.device).to(pooled.dtype).clamp(min=1)[:, None]
            )
            pooled = pooled / (lengths if pooltype == "AVERAGE" else lengths.sqrt())
    elif pooltype == "MAX":
        pooled = matrix.gather(0, segment_argmax(matrix, level=level).clamp(min=0))
    else:
        chosen = level.offsets[:-1] if pooltype == "FIRST" else level.offsets[1:] - 1
        chosen = np.where(level.lengths, chosen, 0)
        pooled = matrix.index_select(0, to_device(chosen, rows.device))
    if not level.lengths.all():
        missing = to_device(level.lengths == 0, rows.device)
        pooled = pooled.masked_fill(missing[:, None], empty)
    return pooled if rows.dim() == 2 else pooled.view(level.count, *rows.shape[1:])


@operator("X -> Out", infer=like_input, internal=True)
def segment_softmax(scores: Tensor, *, level: Level) -> Tensor:
    """A softmax over each sequence's rows, which hold one score each."""
    check_size("the scores", scores, level.total)
    if not level.total:
        return scores
    owners = level_array(level, "segment_ids", scores.device)
    offsets = level_array(level, "offsets", scores.device)
    peaks = torch.segment_reduce(scores.detach(), "max", offsets=offsets, unsafe=True)
    powers = (scores - peaks.index_select(0, owners)).exp_()
    sums = torch.zeros_like(peaks).index_add_(0, owners, powers)
    return powers / sums.index_select(0, owners)
