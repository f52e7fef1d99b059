"""Accuracy as commands, so that it does not cut a training step's launch in two."""

from typing import Any

import torch

from refluid.backends.cpu.jit.launch import NativeRoutine, address, even_spans, threads_for
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.ir import VarSpec, VarType
from refluid.ops.metrics.classification import accuracy
from refluid.ops.tensor.sort import top_k

_TOP_K, _ACCURACY = NativeRoutine("metrics.top_k"), NativeRoutine("metrics.accuracy")
_LARGEST_K = 16
_WORK_PER_VALUE = 32


@top_k.command(when=lambda x, k_tensor, *, k: not k_tensor and 0 < k <= _LARGEST_K)
def _top_k(recorder: Recorder, x: Ref, *, k: int) -> Any:
    *leading, width = x.shape
    if k > width:
        return NotImplemented
    values, indices = recorder.empty(*leading, k), recorder.empty(*leading, k, dtype=torch.int64)
    spans = even_spans(x.numel() // width, threads_for(x.numel() * _WORK_PER_VALUE))
    rest = x.address, width, k, values.address, indices.address
    recorder.launch([_TOP_K.call(*span, *rest) for span in spans])
    return values, indices


def _are_long(indices: VarSpec, label: VarSpec) -> bool:
    return indices.rank > 1 and indices.dtype is label.dtype is VarType.INT64


@accuracy.command(when=_are_long, exempt=["Indices", "Label"])
def _accuracy(recorder: Recorder, indices: Ref, label: Ref) -> Any:
    rows = len(indices)
    if label.numel() != rows:
        return NotImplemented
    # The routine writes each count as a word, whose first half is the int32.
    counts = [recorder.empty(2, dtype=torch.int32).narrow(0, 0, 1) for _ in range(2)]
    results = recorder.empty(1), *counts
    given = indices.address, label.address, rows, indices.numel() // rows
    recorder.launch([_ACCURACY.call(*given, *map(address, results))])
    return results
