"""Sums and means along neighboring axes, and their gradients, as commands."""

import math
from collections.abc import Sequence
from typing import Any

from refluid.backends.cpu.jit.launch import NativeRoutine, threads_for
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.backends.cpu.matmul import blocks
from refluid.core.primitive import Primitive
from refluid.core.values import Ragged
from refluid.ir import NO_LOD, VarSpec
from refluid.ops.math.basic import mean
from refluid.ops.math.reductions import reduce_mean, reduce_sum, reduced_axes, reduction_grad

SUMS = NativeRoutine("reductions.sums")
_WORK_PER_VALUE = 8


def sum_chains(out: int, x: int, planes: int, count: int, width: int, divisor: int) -> list[bytes]:
    parts = blocks(planes, width, threads_for(planes * count * width * _WORK_PER_VALUE))
    return [SUMS.call(*block, out, x, count, width, divisor) for block in parts]


def _reduced(recorder: Recorder, x: Ref, first: int, last: int, averaged: bool) -> Ref:
    planes, count, width = map(math.prod, (x.shape[:first], x.shape[first:last], x.shape[last:]))
    out, divisor = recorder.empty(planes * width), count if averaged else 1
    recorder.launch(sum_chains(out.address, x.address, planes, count, width, divisor))
    return out


@mean.command()
def _mean(recorder: Recorder, x: Ref) -> Ref:
    return _reduced(recorder, x, 0, x.ndim, averaged=True)


def _are_neighbors(x: VarSpec, *, dim: Sequence[int], reduce_all: bool, out_dtype: Any) -> bool:
    axes = reduced_axes(x.rank, dim, reduce_all)
    return axes[-1] - axes[0] < len(axes) and out_dtype in (None, x.dtype)


def _define(op: Primitive, averaged: bool) -> None:
    @op.command(when=_are_neighbors)
    def reduce(
        recorder: Recorder, x: Ragged, *, dim: Sequence[int], keep_dim: bool, reduce_all: bool
    ) -> Ragged:
        axes, shape = reduced_axes(x.rows.ndim, dim, reduce_all), x.rows.shape
        out = _reduced(recorder, x.rows, axes[0], axes[-1] + 1, averaged)
        sizes = (*shape[: axes[0]], *[1] * len(axes) * keep_dim, *shape[axes[-1] + 1 :])
        return Ragged(out.reshape(*sizes or (1,)), x.lod if axes[0] else NO_LOD)


_define(reduce_sum, averaged=False)
_define(reduce_mean, averaged=True)


@reduction_grad.command(strided=True, view=True)
def _reduction_grad(
    recorder: Recorder, grad: Ref, x: Ref, *, axes: Sequence[int], mean: bool
) -> Ref:
    grad = grad.reshape(*(1 if axis in axes else size for axis, size in enumerate(x.shape)))
    if mean:
        given, grad = grad.contiguous(), recorder.empty(*grad.shape)
        count = x.numel() // grad.numel()
        recorder.launch(sum_chains(grad.address, given.address, 1, 1, grad.numel(), count))
    return grad.as_strided(x.shape, [step * (i not in axes) for i, step in enumerate(grad.strides)])
