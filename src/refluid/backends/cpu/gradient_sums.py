"""Commands that sum a gradient: over the axes of a broadcast, and for its norm."""

import math
from itertools import groupby
from typing import Any

from refluid.backends.cpu.jit.launch import NativeRoutine, address, even_spans, threads_for
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.backends.cpu.reductions import sum_chains
from refluid.ops.math.pointwise_grads import sum_to
from refluid.ops.nn.norms import squared_l2_norm

_SUM_SQUARES = NativeRoutine("pointwise.sum_squares")
_WORK_PER_VALUE = 4


@sum_to.command(strided=True)
def _sum_to(recorder: Recorder, grad: Ref, x: Ref, *, trailing: int) -> Any:
    if grad.shape == x.shape:
        return grad
    target = (*[1] * (grad.ndim - x.ndim - trailing), *x.shape, *[1] * trailing)
    if len(target) != grad.ndim or any(a not in (1, b) for a, b in zip(target, grad.shape)):
        return NotImplemented
    order = sorted(range(grad.ndim), key=lambda axis: -grad.strides[axis])
    sums, outer = grad.permute(*order).contiguous(), 1
    for summed, axes in groupby(order, lambda axis: target[axis] == 1):
        size = math.prod(grad.shape[axis] for axis in axes)
        if not summed:
            outer *= size
        elif size > 1:
            sums = _sum_middle(recorder, sums, outer, size, sums.numel() // (outer * size))
    in_memory = sums.reshape(*(target[axis] for axis in order))
    return in_memory.permute(*map(order.index, range(grad.ndim))).reshape(*x.shape)


def _sum_middle(recorder: Recorder, x: Ref, outer: int, count: int, inner: int) -> Ref:
    out = recorder.empty(outer, inner)
    recorder.launch(sum_chains(out.address, x.address, outer, count, inner, 1))
    return out


@squared_l2_norm.command()
def _squared_l2_norm(recorder: Recorder, x: Ref) -> Ref:
    spans = even_spans(x.numel(), threads_for(x.numel() * _WORK_PER_VALUE))
    sums = recorder.empty(len(spans))
    recorder.launch(
        [
            _SUM_SQUARES.call(address(x, first), address(sums, part), last - first)
            for part, (first, last) in enumerate(spans)
        ]
    )
    return _sum_middle(recorder, sums, 1, len(spans), 1).reshape(1) if spans[1:] else sums
