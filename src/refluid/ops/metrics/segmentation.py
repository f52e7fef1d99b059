"""How well the classes of pixels were predicted."""

import torch
from torch import Tensor

from refluid.core.checks import check_range, check_size
from refluid.core.dtypes import ints
from refluid.core.primitive import operator
from refluid.errors import require
from refluid.ir import VarSpec, VarType


def _mean_iou_shape(
    predictions: VarSpec, labels: VarSpec, *, num_classes: int
) -> tuple[VarSpec, VarSpec, VarSpec]:
    ints(predictions), ints(labels)
    require(num_classes > 0, f"num_classes must be positive, not {num_classes}")
    counts = VarSpec((num_classes,), VarType.INT32)
    return VarSpec((1,), VarType.FP32), counts, counts


@operator(
    "Predictions, Labels, InWrongs, InCorrects, InMeanIou -> OutMeanIou, OutWrong, OutCorrect",
    infer=_mean_iou_shape,
    no_grad=True,
)
def mean_iou(
    predictions: Tensor,
    labels: Tensor,
    earlier_wrong: list[Tensor] | None,
    earlier_correct: list[Tensor] | None,
    earlier_means: list[Tensor] | None,
    *,
    num_classes: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """The mean of correct / (correct + wrong) over the classes that occur, and those counts.

    A mistake counts against both its classes. Each result starts from the sum of its `In` slot.
    """
    check_size("Labels", labels, predictions.numel())
    check_range("prediction", predictions, num_classes)
    check_range("label", labels, num_classes)
    predictions, labels = predictions.flatten(), labels.flatten()
    predicted, true, correct = (
        each.bincount(minlength=num_classes).int()
        for each in (predictions, labels, labels[predictions == labels])
    )
    wrong = sum(earlier_wrong or [], predicted + true - 2 * correct)
    correct = sum(earlier_correct or [], correct)
    mean = torch.nanmean(correct / (correct + wrong), 0, keepdim=True)
    return sum(earlier_means or [], mean), wrong, correct
