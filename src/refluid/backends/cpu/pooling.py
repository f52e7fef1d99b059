"""Reducing each sequence to one row."""

from typing import Any, get_args

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import (
    NativeRoutine,
    address,
    launch,
    launch_sequences,
    padded,
    sequence_calls,
)
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.core.checks import check_rows
from refluid.core.values import Ragged
from refluid.core.vjp import differentiated_by_vjp
from refluid.ir import Level
from refluid.ops.sequence.reductions import sequence_pool, sequence_pool_backward
from refluid.ops.sequence.segments import PoolType, flat_rows, segment_argmax, segment_sum

_SUMS, _ARGMAX = NativeRoutine("pooling.sums"), NativeRoutine("pooling.argmax")
_POOL, _POOL_GRADIENT = NativeRoutine("pooling.pool"), NativeRoutine("pooling.pool_gradient")


@segment_sum.kernel(
    "cpu", torch.float32, when=lambda matrix, *, level: matrix.shape[:-1] == (level.total,)
)
@differentiated_by_vjp(segment_sum)
def _segment_sum(matrix: Tensor, *, level: Level) -> Tensor:
    return _native(_SUMS, matrix, level, torch.float32)


@segment_argmax.kernel("cpu", torch.float32)
def _segment_argmax(rows: Tensor, *, level: Level) -> Tensor:
    places = _native(_ARGMAX, flat_rows(rows.detach(), level), level, torch.int64)
    return places if rows.dim() == 2 else places.view(level.count, *rows.shape[1:])


def _native(routine: NativeRoutine, matrix: Tensor, level: Level, dtype: torch.dtype) -> Tensor:
    matrix = matrix.contiguous()
    width = matrix.shape[1]
    out = matrix.new_empty(level.count, width, dtype=dtype)
    launch_sequences(routine, level, 8 * width, width, address(matrix), address(out))
    return out


def _is_plain(grad: Tensor, x: Ragged, *, pooltype: PoolType) -> bool:
    return x.rows.numel() > 0 and grad.shape == (x.sequences.count, *x.rows.shape[1:])


@sequence_pool_backward.kernel("cpu", torch.float32, when=_is_plain)
def _pool_gradient(grad: Tensor, x: Ragged, *, pooltype: PoolType) -> Tensor:
    """For where it has no neighbor to share a launch with."""
    grad, rows = grad.contiguous(), x.rows.contiguous()
    out = torch.empty_like(rows)
    launch(*_calls(_POOL_GRADIENT, Ragged(rows, x.lod), pooltype, address(out), address(grad)))
    return out


@sequence_pool.command()
def _pool(recorder: Recorder, x: Ragged, *, pooltype: PoolType, pad_value: float) -> Ragged:
    out = recorder.empty(x.sequences.count, *x.rows.shape[1:])
    recorder.launch(*_calls(_POOL, x, pooltype, out.address, pad_value))
    return Ragged(out, x.lod.outer)


@sequence_pool_backward.command()
def _pool_backward(recorder: Recorder, grad: Ref, x: Ragged, *, pooltype: PoolType) -> Any:
    if grad.shape != (x.sequences.count, *x.rows.shape[1:]):
        return NotImplemented
    out = recorder.empty(*x.rows.shape)
    recorder.launch(*_calls(_POOL_GRADIENT, x, pooltype, out.address, grad.address))
    return out


def _calls(
    routine: NativeRoutine, x: Ragged, pooltype: str, *rest: float
) -> tuple[list[bytes], int]:
    """The chains, and the extra scratch that they need."""
    check_rows(x.sequences, len(x.rows))
    width, kind = x.rows.numel() // len(x.rows), get_args(PoolType).index(pooltype)
    calls = sequence_calls(routine, x.sequences, 8 * width, width, kind, address(x.rows), *rest)
    return calls, 3 * padded(width)
