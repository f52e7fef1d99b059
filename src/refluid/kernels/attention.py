"""Attention over ragged rows, which keeps no intermediate as large as the rows themselves."""

from typing import Any

import torch
from torch import Tensor

from refluid.core.checks import check_rows, check_shape, check_size, matrix_shape
from refluid.core.dispatch import first_order, supports_kernel
from refluid.core.transfers import to_device
from refluid.ir import Level
from refluid.kernels.launch import Routine, launch_sequences
from refluid.kernels.pooling import segment_pool

_SCORES, _D_SCORES = Routine("attention.scores"), Routine("attention.scores_gradient")
_SOFTMAX, _D_SOFTMAX = Routine("attention.softmax"), Routine("attention.softmax_gradient")
_SUMS, _D_SUMS = Routine("attention.sums"), Routine("attention.sums_gradient")
_WORK_PER_VALUE = 16


def additive_scores(keys: Tensor, queries: Tensor, vector: Tensor, level: Level) -> Tensor:
    """`tanh(key + query) @ vector` for each key, with the query of its sequence, as a column."""
    rows, width = matrix_shape("the keys", keys)
    check_rows(level, rows)
    check_shape("the queries", queries, level.count, width)
    check_shape("the vector", vector, width, 1)
    if supports_kernel(keys, queries, vector):
        return _Scores.apply(level, keys.contiguous(), queries.contiguous(), vector.contiguous())
    owners = to_device(level.segment_ids, keys.device)
    return (keys + queries.index_select(0, owners)).tanh().mm(vector)


def segment_softmax(scores: Tensor, level: Level) -> Tensor:
    """A softmax over each sequence's rows, which hold one score each."""
    check_size("the scores", scores, level.total)
    if not level.total:
        return scores
    if supports_kernel(scores):
        return _Softmax.apply(level, scores.contiguous())
    owners = to_device(level.segment_ids, scores.device)
    offsets = to_device(level.offsets, scores.device)
    peaks = torch.segment_reduce(scores.detach(), "max", offsets=offsets, unsafe=True)
    powers = (scores - peaks.index_select(0, owners)).exp_()
    sums = torch.zeros_like(peaks).index_add_(0, owners, powers)
    return powers / sums.index_select(0, owners)


def weighted_sums(rows: Tensor, weights: Tensor, level: Level) -> Tensor:
    """For each sequence, the sum of its rows, each times its weight."""
    height, _ = matrix_shape("the rows", rows)
    check_rows(level, height)
    check_size("the weights", weights, height)
    if supports_kernel(rows, weights):
        return _Sums.apply(level, rows.contiguous(), weights.contiguous())
    return segment_pool(rows * weights.reshape(height, 1), level, "SUM")


def _launch(routine: Routine, level: Level, width: int, *tensors: Tensor) -> None:
    launch_sequences(routine, level, _WORK_PER_VALUE * width, width, *map(Tensor.data_ptr, tensors))


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, level: Level, keys: Tensor, queries: Tensor, vector: Tensor) -> Tensor:
        out = keys.new_empty(level.total, 1)
        _launch(_SCORES, level, keys.shape[1], keys, queries, vector, out)
        ctx.level = level
        ctx.save_for_backward(keys, queries, vector)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        keys, queries, vector = ctx.saved_tensors
        grads = torch.empty_like(keys), torch.zeros_like(queries), torch.zeros_like(queries)
        given = keys, queries, vector, grad.contiguous()
        _launch(_D_SCORES, ctx.level, keys.shape[1], *given, *grads)
        return None, grads[0], grads[1], grads[2].sum(0).unsqueeze(1)


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, level: Level, scores: Tensor) -> Tensor:
        out = torch.empty_like(scores)
        _launch(_SOFTMAX, level, 1, scores, out)
        ctx.level = level
        ctx.save_for_backward(out)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        (shares,) = ctx.saved_tensors
        out = torch.empty_like(shares)
        _launch(_D_SOFTMAX, ctx.level, 1, shares, grad.contiguous(), out)
        return None, out


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, level: Level, rows: Tensor, weights: Tensor) -> Tensor:
        out = rows.new_zeros(level.count, rows.shape[1])
        _launch(_SUMS, level, rows.shape[1], rows, weights, out)
        ctx.level = level
        ctx.save_for_backward(rows, weights)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weights = ctx.saved_tensors
        grads = torch.empty_like(rows), torch.empty_like(weights)
        _launch(_D_SUMS, ctx.level, rows.shape[1], rows, weights, grad.contiguous(), *grads)
        return None, *grads
