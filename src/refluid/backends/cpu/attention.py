"""Attention over ragged rows, which keeps no intermediate as large as the rows themselves."""

import sys
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import (
    MATMUL_SCRATCH,
    NativeRoutine,
    address,
    contiguous,
    even_spans,
    launch,
    launch_sequences,
    threads_for,
)
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.core.dispatch import first_order, needs_grad
from refluid.ir import Level
from refluid.ops.sequence.attention import (
    check_scores,
    check_weights,
    segment_scores,
    segment_weighted_sum,
)
from refluid.ops.sequence.row_attention import attend, attend_query_grad, attend_source_grads
from refluid.ops.sequence.segments import segment_softmax

_SCORES, _D_SCORES = NativeRoutine("attention.scores"), NativeRoutine("attention.scores_gradient")
_SOFTMAX, _D_SOFTMAX = (
    NativeRoutine("attention.softmax"),
    NativeRoutine("attention.softmax_gradient"),
)
_SUMS, _D_SUMS = NativeRoutine("attention.sums"), NativeRoutine("attention.sums_gradient")
_ATTEND, _D_ATTEND = NativeRoutine("attention.attend"), NativeRoutine("attention.attend_gradient")
_WORK_PER_VALUE = 16
LONGEST_SPAN = MATMUL_SCRATCH // 2
_USUAL_SPAN = 16  # A recording serves spans of any length.


@segment_scores.kernel("cpu", torch.float32)
def _segment_scores(keys: Tensor, queries: Tensor, vector: Tensor, *, level: Level) -> Tensor:
    check_scores(keys, queries, vector, level)
    return _Scores.apply(level, keys.contiguous(), queries.contiguous(), vector.contiguous())


@segment_softmax.kernel(
    "cpu", torch.float32, when=lambda scores, *, level: 0 < level.total == scores.numel()
)
def _segment_softmax(scores: Tensor, *, level: Level) -> Tensor:
    return _Softmax.apply(level, scores.contiguous())


@segment_weighted_sum.kernel("cpu", torch.float32)
def _segment_weighted_sum(rows: Tensor, weights: Tensor, *, level: Level) -> Tensor:
    check_weights(rows, weights, level)
    return _Sums.apply(level, rows.contiguous(), weights.contiguous())


def _launch(routine: NativeRoutine, level: Level, width: int, *tensors: Tensor) -> None:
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
        (probs,) = ctx.saved_tensors
        out = torch.empty_like(probs)
        _launch(_D_SOFTMAX, ctx.level, 1, probs, grad.contiguous(), out)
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


def _threads(queries: Ref | Tensor) -> int:
    return threads_for(queries.numel() * _USUAL_SPAN * _WORK_PER_VALUE)


# Only a scan records these two. It has checked the widths, and the spans against the sources.
@attend.command(exempt=["Spans"])
def _attend(recorder: Recorder, *inputs: Any) -> Ref:
    queries, _, _, values, *_ = inputs
    out = recorder.empty(len(queries), values.shape[1])
    rest = queries.shape[1], values.shape[1], *map(address, (*inputs, out))
    shares = even_spans(len(queries), min(len(queries), _threads(queries)))
    recorder.launch([_ATTEND.call(*share, *rest) for share in shares])
    return out


@attend_query_grad.command(exempt=["Spans"])
def _attend_query_grad(recorder: Recorder, grad: Ref, queries: Ref, *others: Any) -> Ref:
    out = recorder.empty(*queries.shape)
    rest = queries.shape[1], grad.shape[1], *map(address, (grad, queries, *others, out)), 0, 0, 0
    shares = even_spans(len(queries), min(len(queries), _threads(queries)))
    recorder.launch([_D_ATTEND.call(*share, 0, sys.maxsize, *rest) for share in shares])
    return out


@attend_source_grads.kernel("cpu", torch.float32, exempt=["Spans"])
def _attend_source_grads(*inputs: Any) -> Any:
    """Each thread takes the rows whose spans start in its share of the keys."""
    grad, queries, spans, keys, values, vector, _ = inputs
    starts, ends = spans.numpy().T
    outside = (starts < 0) | (ends > min(len(keys), len(values))) | (ends - starts > LONGEST_SPAN)
    if outside.any() or needs_grad(*inputs):
        return NotImplemented
    given, shares = list(map(contiguous, inputs)), even_spans(len(keys), _threads(queries))
    d_keys, d_values = keys.new_zeros(keys.shape), values.new_zeros(values.shape)
    d_vectors = vector.new_zeros(len(shares), *vector.shape)
    rest = keys.shape[1], grad.shape[1], *map(address, (*given, None, d_keys, d_values))
    parts = zip(shares, map(address, d_vectors))
    launch([_D_ATTEND.call(0, len(queries), *share, *rest, own) for share, own in parts])
    return d_keys, d_values, d_vectors.sum(0)
