"""Commands that slide a window along each sequence."""

from typing import Any

from refluid.backends.cpu.jit.launch import (
    NativeRoutine,
    even_spans,
    padded,
    sequence_calls,
    threads_for,
)
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.core.values import Ragged
from refluid.ops.sequence.windows import row_conv, row_conv_backward, sequence_fold, sequence_unfold

_UNFOLD, _FOLD = NativeRoutine("windows.unfold"), NativeRoutine("windows.fold")
_WEIGH, _TAP_GRADIENTS = NativeRoutine("windows.weigh"), NativeRoutine("windows.tap_gradients")
_WORK_PER_VALUE = 8


def _calls(routine: NativeRoutine, x: Ragged, length: int, *rest: int) -> list[bytes]:
    width = x.rows.shape[1]
    work = _WORK_PER_VALUE * length * width
    return sequence_calls(routine, x.sequences, work, width, length, *rest)


@sequence_unfold.command()
def _unfold(recorder: Recorder, x: Ragged, *, start: int, length: int) -> Ref:
    rows: Any = x.rows
    out = recorder.empty(len(rows), length * rows.shape[1])
    recorder.launch(_calls(_UNFOLD, x, length, start, rows.address, out.address))
    return out


@sequence_fold.command()
def _fold(recorder: Recorder, grad: Ref, x: Ragged, *, start: int, length: int) -> Any:
    if grad.shape != (len(x.rows), length * x.rows.shape[1]):
        return NotImplemented
    out = recorder.empty(*x.rows.shape)
    recorder.launch(_calls(_FOLD, x, length, start, grad.address, out.address))
    return out


@row_conv.command(when=lambda x: x.rank == 2)
def _row_conv(recorder: Recorder, x: Ragged, weight: Ref) -> Any:
    rows: Any = x.rows
    if weight.shape[1:] != rows.shape[1:]:
        return NotImplemented
    out = recorder.empty(*rows.shape)
    recorder.launch(_calls(_WEIGH, x, len(weight), 1, rows.address, weight.address, out.address))
    return out


@row_conv_backward.command()
def _row_conv_backward(recorder: Recorder, grad: Ref, x: Ragged, weight: Ref) -> Any:
    rows: Any = x.rows
    if grad.shape != rows.shape or weight.shape[1:] != rows.shape[1:]:
        return NotImplemented
    level, (length, width) = x.sequences, weight.shape
    d_rows, d_weight = recorder.empty(*rows.shape), recorder.empty(length, width)
    recorder.launch(_calls(_WEIGH, x, length, -1, grad.address, weight.address, d_rows.address))
    parts = min(length, threads_for(_WORK_PER_VALUE * length * rows.numel()))
    operands = width, rows.address, grad.address, d_weight.address
    spans = even_spans(length, parts)
    calls = [_TAP_GRADIENTS.call(level.address, level.count, *span, *operands) for span in spans]
    recorder.launch(calls, padded(width))
    return d_rows, d_weight
