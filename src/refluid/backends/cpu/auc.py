"""The area under the ROC curve, which click models find twice in every step."""

import math
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import NativeRoutine, address, launch
from refluid.ops.metrics.classification import auc

_AUC = NativeRoutine("auc.auc")


def _fits(
    predict: Tensor, label: Tensor, *histories: Tensor, num_thresholds: int, slide_steps: int
) -> bool:
    size = (slide_steps + 1) * (num_thresholds + 1) + (slide_steps > 0)
    return (
        predict.shape in ((label.numel(), 1), (label.numel(), 2))
        and min(num_thresholds, slide_steps) >= 0
        and all(each.dtype is torch.int64 and each.is_cpu for each in (label, *histories))
        and all(each.numel() >= size and each.is_contiguous() for each in histories)
    )


@auc.kernel("cpu", torch.float32, when=_fits, exempt=["Label", "StatPos", "StatNeg"])
def _auc(
    predict: Tensor, label: Tensor, *histories: Tensor, num_thresholds: int, slide_steps: int
) -> Any:
    predict, label, (count, width) = predict.contiguous(), label.contiguous(), predict.shape
    out = predict.new_full((1,), math.nan, dtype=torch.float64)
    rows = address(predict, width - 1), width, address(label), count
    window = *map(address, histories), num_thresholds + 1, slide_steps
    launch([_AUC.call(*rows, *window, address(out))], 2 * count)
    return NotImplemented if math.isnan(out.item()) else (out, *histories)
