"""Batched matmuls and softmax as commands, so that they do not cut a recorded launch in two."""

from itertools import product
from typing import Any

from refluid.backends.cpu.jit.launch import NativeRoutine, address, even_spans, threads_for
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.backends.cpu.matmul import blocks
from refluid.ir import VarSpec
from refluid.ops.math.matmul import matmul
from refluid.ops.nn.softmax import softmax
from refluid.ops.nn.softmax_grads import softmax_grad
from refluid.ops.tensor.broadcasting import matmul_v2

_SOFTMAX = NativeRoutine("dot_attention.softmax")
_SOFTMAX_GRADIENT = NativeRoutine("attention.row_softmax_gradient")
_BATCHED = NativeRoutine("batched.multiply_each")
_WORK_PER_VALUE = 32


@softmax.command(when=lambda x, *, axis: axis in (-1, x.rank - 1))
def _softmax(recorder: Recorder, x: Ref) -> Ref:
    out, width = recorder.empty(*x.shape), x.shape[-1]
    rows = x.numel() // width
    spans = even_spans(rows, min(rows, threads_for(x.numel() * _WORK_PER_VALUE)))
    recorder.launch(
        [
            _SOFTMAX.call(
                address(out, top * width),
                width,
                address(x, top * width),
                0,
                0,
                1,
                1,
                end - top,
                width,
            )
            for top, end in spans
        ]
    )
    return out


@softmax_grad.command(when=lambda grad, *, axis: axis in (-1, grad.rank - 1))
def _softmax_grad(recorder: Recorder, grad: Ref, probs: Ref) -> Any:
    if grad.shape != probs.shape:
        return NotImplemented
    out, width = recorder.empty(*grad.shape), grad.shape[-1]
    spans = even_spans(grad.numel() // width, threads_for(grad.numel() * _WORK_PER_VALUE))
    rest = width, grad.address, probs.address, out.address
    recorder.launch([_SOFTMAX_GRADIENT.call(*span, *rest) for span in spans])
    return out


def _is_batched(x: VarSpec, y: VarSpec) -> bool:
    return x.rank == y.rank > 2


@matmul.command(when=_is_batched, strided=True)
def _matmul(
    recorder: Recorder, x: Ref, y: Ref, *, transpose_x: bool, transpose_y: bool, alpha: float
) -> Any:
    x, y = _operand(x, transpose_x), _operand(y, transpose_y)
    (*batch, rows, depth), width = x.shape, y.shape[-1]
    if y.shape != (*batch, depth, width):
        return NotImplemented
    out, count = recorder.empty(*batch, rows, width), batch[-1]
    threads = threads_for(out.numel() * max(depth, 16))
    # Threads share the last axis of the batch, and then each matrix.
    spans = even_spans(count, min(count, threads))
    parts = blocks(rows, width, threads // len(spans))
    chains = [b""] * (len(spans) * len(parts))
    for number, index in enumerate(product(*map(range, batch[:-1]))):
        a, b = (address(f, sum(i * s for i, s in zip(index, f.strides))) for f in (x, y))
        target = address(out, number * count * rows * width)
        rest = target, rows, width, depth, alpha, a, *x.strides[-3:], b, *y.strides[-3:]
        for place, (span, part) in enumerate(product(spans, parts)):
            chains[place] += _BATCHED.call(*span, *part, *rest)
    recorder.launch(chains)
    return out


@matmul_v2.command(when=_is_batched, strided=True)
def _matmul_v2(recorder: Recorder, x: Ref, y: Ref, *, trans_x: bool, trans_y: bool) -> Any:
    return _matmul(recorder, x, y, transpose_x=trans_x, transpose_y=trans_y, alpha=1.0)


def _operand(x: Ref, transposed: bool) -> Ref:
    """Its matrices have a stride of 1 along one axis, and not 0 along the other."""
    x = x if 1 in x.strides[-2:] and 0 not in x.strides[-2:] else x.clone()
    return x.permute(*range(x.ndim - 2), -1, -2) if transposed else x
