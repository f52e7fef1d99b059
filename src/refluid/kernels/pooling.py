"""Reducing each sequence to one row."""

import math
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from refluid.core.checks import check_rows
from refluid.core.dispatch import first_order, needs_grad, supports_kernel
from refluid.core.transfers import to_device
from refluid.errors import EnforceNotMet
from refluid.ir import Level
from refluid.kernels.launch import Routine, address, launch_sequences

PoolType = Literal["AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST"]
_POOL_TYPES = get_args(PoolType)
_SUMS, _ARGMAX = Routine("pooling.sums"), Routine("pooling.argmax")


def segment_pool(rows: Tensor, level: Level, pooltype: str, empty: float = 0.0) -> Tensor:
    """One row a sequence, or `empty` if it has none. The first of tied maxima gets the gradient."""
    if pooltype not in _POOL_TYPES:
        raise EnforceNotMet(f"the pool type {pooltype!r} is not one of {', '.join(_POOL_TYPES)}")
    matrix = _as_matrix(rows, level)
    if pooltype in ("AVERAGE", "SUM", "SQRT") or not level.total:
        pooled = _sums(matrix, level)
        if pooltype in ("AVERAGE", "SQRT"):
            lengths = to_device(level.lengths, rows.device).to(pooled.dtype).clamp(min=1)[:, None]
            pooled = pooled / (lengths if pooltype == "AVERAGE" else lengths.sqrt())
    elif pooltype == "MAX":
        pooled = matrix.gather(0, segment_argmax(matrix, level).clamp(min=0))
    else:
        chosen = level.offsets[:-1] if pooltype == "FIRST" else level.offsets[1:] - 1
        chosen = np.where(level.lengths, chosen, 0)
        pooled = matrix.index_select(0, to_device(chosen, rows.device))
    if not level.lengths.all():
        missing = to_device(level.lengths == 0, rows.device)
        pooled = pooled.masked_fill(missing[:, None], empty)
    return pooled if rows.dim() == 2 else pooled.view(level.count, *rows.shape[1:])


def segment_argmax(rows: Tensor, level: Level) -> Tensor:
    """The batch row of each sequence's first maximum, or of its first NaN, or -1 if it is empty."""
    matrix = _as_matrix(rows.detach(), level)
    places = (
        _native(_ARGMAX, matrix, level, torch.int64)
        if supports_kernel(matrix)
        else _plain_argmax(matrix, level)
    )
    return places.view(level.count, *rows.shape[1:])


def _as_matrix(rows: Tensor, level: Level) -> Tensor:
    check_rows(level, len(rows))
    return rows if rows.dim() == 2 else rows.reshape(level.total, math.prod(rows.shape[1:]))


def _native(routine: Routine, matrix: Tensor, level: Level, dtype: torch.dtype) -> Tensor:
    matrix = matrix.contiguous()
    width = matrix.shape[1]
    out = matrix.new_empty(level.count, width, dtype=dtype)
    launch_sequences(routine, level, 8 * width, width, address(matrix), address(out))
    return out


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, level: Level) -> Tensor:
        ctx.level = level
        return _native(_SUMS, matrix, level, torch.float32)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad.index_select(0, torch.from_numpy(ctx.level.segment_ids)), None


def _sums(matrix: Tensor, level: Level) -> Tensor:
    if supports_kernel(matrix):
        if needs_grad(matrix):
            return _Sums.apply(matrix, level)
        return _native(_SUMS, matrix, level, torch.float32)
    sequences = to_device(level.segment_ids, matrix.device)
    return matrix.new_zeros(level.count, matrix.shape[1]).index_add(0, sequences, matrix)


def _plain_argmax(matrix: Tensor, level: Level) -> Tensor:
    sequences = to_device(level.segment_ids, matrix.device)[:, None].expand_as(matrix)
    shape = level.count, matrix.shape[1]
    peaks = matrix.new_zeros(shape).scatter_reduce(0, sequences, matrix, "amax", include_self=False)
    at_peak = (matrix == peaks.gather(0, sequences)) | matrix.isnan()
    numbers = torch.arange(level.total, device=matrix.device)[:, None].where(at_peak, level.total)
    none = numbers.new_full(shape, -1)
    return none.scatter_reduce(0, sequences, numbers, "amin", include_self=False)
