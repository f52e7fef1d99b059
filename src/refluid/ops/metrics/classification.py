"""Scores of a classifier or a ranker."""

import torch
from torch import Tensor

from refluid.core.checks import checked_indices
from refluid.core.primitive import operator
from refluid.core.shapes import axis_of, require_shape, sizes_fit
from refluid.errors import require
from refluid.ir import VarSpec, VarType

ThreeTensors = tuple[Tensor, Tensor, Tensor]


def _accuracy_shape(indices: VarSpec, label: VarSpec) -> tuple[VarSpec, ...]:
    require_shape("Label", label.shape, (indices.shape[0], 1))
    count = VarSpec((1,), VarType.INT32)
    return VarSpec((1,), VarType.FP32), count, count


@operator(
    "Indices, Label -> Accuracy, Correct, Total",
    infer=_accuracy_shape,
    unread=["Out"],
    no_grad=True,
)
def accuracy(indices: Tensor, label: Tensor) -> ThreeTensors:
    """The fraction of rows whose label is among their indices."""
    rows = len(indices)
    require(label.numel() == rows, "Label must have one value for each row")
    hits = (indices.flatten(1) == label.reshape(rows, 1)).any(1)
    correct = hits.sum(0, keepdim=True, dtype=torch.int32)
    return correct / max(rows, 1), correct, correct.new_full((1,), rows)


def _auc_shape(
    predict: VarSpec, label: VarSpec, positives: VarSpec, negatives: VarSpec
) -> tuple[VarSpec, ...]:
    require(predict.rank == 2 and predict.shape[1] <= 2, "Predict must have one or two columns")
    require(sizes_fit(predict.shape[0], label.shape[0]), "Label must have a row for each score")
    return VarSpec((1,), VarType.FP64), positives, negatives


@operator(
    "Predict, Label, StatPos, StatNeg -> AUC, StatPosOut, StatNegOut",
    infer=_auc_shape,
    in_place={"StatPosOut": "StatPos", "StatNegOut": "StatNeg"},
    refuses={"curve": "ROC"},
    no_grad=True,
)
def auc(
    predict: Tensor,
    label: Tensor,
    positives: Tensor,
    negatives: Tensor,
    *,
    num_thresholds: int = 8191,
    slide_steps: int = 1,
) -> ThreeTensors:
    """The area under the ROC curve, over the last `slide_steps` batches or, for 0, over all.

    Scores are the last column, and negative labels are skipped.
    """
    require(predict.ndim == 2 and predict.shape[1] <= 2, "Predict must have one or two columns")
    scores, label = predict[:, -1], label.flatten()
    require(len(label) == len(scores), "Label must have one value for each score")
    require(((scores >= 0) & (scores <= 1)).all(), "Predict must hold probabilities from 0 to 1")
    buckets = (scores * num_thresholds).long()
    hits, misses = (
        _update_histogram(
            history, buckets[chosen].bincount(minlength=num_thresholds + 1), slide_steps
        )
        for history, chosen in ((positives, label > 0), (negatives, label == 0))
    )
    return roc_area(hits, misses).view(1), positives, negatives


def _update_histogram(history: Tensor, counts: Tensor, steps: int) -> Tensor:
    """Add a batch's histogram. `history` holds `steps` of them, their sum, and a batch count."""
    size = (steps + 1) * len(counts)
    fits = steps >= 0 and history.numel() >= size + (steps > 0)
    require(fits, "StatPos and StatNeg are too small for num_thresholds and slide_steps")
    flat = history.view(-1)
    *window, total = flat[:size].view(steps + 1, -1)
    if steps:
        oldest = window[int(flat[size]) % steps]
        total -= oldest
        oldest.copy_(counts)
        flat[size] += 1
    return total.add_(counts)


def roc_area(positives: Tensor, negatives: Tensor) -> Tensor:
    """The probability that a positive outscores a negative, from histograms of their scores."""
    positives, negatives = positives.double(), negatives.double()
    beaten = negatives.cumsum(0) - negatives / 2
    return positives.dot(beaten) / (positives.sum() * negatives.sum()).clamp_min(1)


def _precision_recall_shape(scores: VarSpec, *, class_number: int) -> tuple[VarSpec, ...]:
    six = VarSpec((6,), VarType.FP64)
    return six, six, scores.with_shape(class_number, 4)


@operator(
    "MaxProbs, Indices, Labels, Weights, StatesInfo -> BatchMetrics, AccumMetrics, AccumStatesInfo",
    infer=_precision_recall_shape,
    no_grad=True,
)
def precision_recall(
    scores: Tensor,
    indices: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    states: Tensor | None,
    *,
    class_number: int,
) -> ThreeTensors:
    """Macro and then micro precision, recall and F1, for the batch and with `states` added.

    A class's state is its weight of true and false positives, and of true and false negatives.
    """
    indices = checked_indices("class", indices, class_number)
    labels = checked_indices("label", labels, class_number)
    indices, labels = indices.flatten(), labels.flatten()
    weights = scores.new_ones(len(labels)) if weights is None else weights.flatten()
    zeros = scores.new_zeros(class_number)
    right = zeros.index_add(0, labels, weights * (indices == labels))
    wrong = weights * (indices != labels)
    false_pos, false_neg = zeros.index_add(0, indices, wrong), zeros.index_add(0, labels, wrong)
    batch = torch.stack(
        [right, false_pos, weights.sum() - right - false_pos - false_neg, false_neg], dim=1
    )
    total = batch if states is None else batch + states
    return _macro_and_micro(batch), _macro_and_micro(total), total


def _macro_and_micro(states: Tensor) -> Tensor:
    def averaged(rows: Tensor) -> list[Tensor]:
        right, false_pos, _, false_neg = rows.unbind(1)
        precision = (right / (right + false_pos)).nan_to_num(1).mean()
        recall = (right / (right + false_neg)).nan_to_num(1).mean()
        return [precision, recall, (2 * precision * recall / (precision + recall)).nan_to_num(0)]

    return torch.stack(averaged(states) + averaged(states.sum(0, keepdim=True))).double()


def _positive_negative_pair_shape(
    score: VarSpec, label: VarSpec, *, column: int
) -> tuple[VarSpec, ...]:
    require_shape("Label", label.shape, (score.shape[0], 1))
    if score.shape[1] >= 0:
        axis_of(column, score.shape[1])
    return (score.with_shape(1),) * 3


@operator(
    "Score, Label, QueryID, AccumulatePositivePair, AccumulateNegativePair, AccumulateNeutralPair,"
    " Weight -> PositivePair, NegativePair, NeutralPair",
    infer=_positive_negative_pair_shape,
    no_grad=True,
)
def positive_negative_pair(
    score: Tensor,
    label: Tensor,
    query: Tensor,
    positive: Tensor | None,
    negative: Tensor | None,
    neutral: Tensor | None,
    weight: Tensor | None,
    *,
    column: int = 0,
) -> ThreeTensors:
    """Weigh a query's pairs of unequal labels: ranked rightly, not so, and of those, tied."""
    score, label = score[:, column], label.flatten()
    first, second = _pairs_within(query.flatten())
    weight = torch.ones_like(score) if weight is None else weight.flatten()
    weight = (weight[first] + weight[second]) / 2 * (label[first] != label[second])
    agreement = (score[first] - score[second]).sign() * (label[first] - label[second]).sign()
    kinds = torch.stack([agreement > 0, ~(agreement > 0), agreement == 0])
    counts = (kinds * weight).sum(1)
    if positive is not None and negative is not None and neutral is not None:
        counts = counts + torch.cat([positive, negative, neutral]).flatten()
    return counts[:1], counts[1:2], counts[2:]


def _pairs_within(groups: Tensor) -> tuple[Tensor, Tensor]:
    """Every two positions that hold the same value."""
    ordered, order = groups.sort()
    indices = torch.arange(len(groups), device=groups.device)
    later = torch.searchsorted(ordered, ordered, right=True) - indices - 1
    first = indices.repeat_interleave(later)
    gaps = torch.arange(len(first), device=groups.device) - (later.cumsum(0) - later)[first]
    return order[first], order[first + gaps + 1]
