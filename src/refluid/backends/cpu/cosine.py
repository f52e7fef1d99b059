"""The cosine between pairs of rows, and its gradient, as commands."""

from typing import Any

from refluid.backends.cpu.jit.launch import NativeRoutine, even_spans, threads_for
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.backends.cpu.reductions import sum_chains
from refluid.ops.math.matmul import cos_sim, cos_sim_grad

_COSINES, _GRADIENTS = NativeRoutine("cosine.cosines"), NativeRoutine("cosine.gradients")
_WORK_PER_VALUE = 8


def _fit(x: Ref, y: Ref) -> bool:
    return x.shape[1:] == y.shape[1:] and len(y) in (1, len(x))


def _record(recorder: Recorder, routine: NativeRoutine, x: Ref, y: Ref, *rest: Ref) -> None:
    width = x.numel() // len(x)
    y_row = width if len(y) > 1 else 0
    addresses = [each.address for each in (x, y, *rest)]
    spans = even_spans(len(x), threads_for(_WORK_PER_VALUE * x.numel()))
    recorder.launch([routine.call(*span, width, y_row, *addresses) for span in spans])


@cos_sim.command()
def _cos_sim(recorder: Recorder, x: Ref, y: Ref) -> Any:
    if not _fit(x, y):
        return NotImplemented
    out = recorder.empty(len(x), 1)
    _record(recorder, _COSINES, x, y, out)
    return out


@cos_sim_grad.command()
def _cos_sim_grad(recorder: Recorder, grad: Ref, x: Ref, y: Ref, out: Ref) -> Any:
    if not (_fit(x, y) and grad.shape == out.shape == (len(x), 1)):
        return NotImplemented
    d_x, d_y = recorder.empty(*x.shape), recorder.empty(*x.shape)
    _record(recorder, _GRADIENTS, x, y, grad, out, d_x, d_y)
    if len(y) < len(x):
        terms, d_y = d_y, recorder.empty(*y.shape)
        recorder.launch(sum_chains(d_y.address, terms.address, 1, len(x), y.numel(), 1))
    return d_x, d_y
