"""Reducing each sequence to one row."""

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import NativeRoutine, address, launch_sequences
from refluid.core.vjp import differentiated_by_vjp
from refluid.ir import Level
from refluid.ops.sequence.segments import flat_rows, segment_argmax, segment_sum

_SUMS, _ARGMAX = NativeRoutine("pooling.sums"), NativeRoutine("pooling.argmax")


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
