"""Scores that are gathered in Python, from the values that batches fetch."""

from typing import Any

import numpy as np
import torch

from paddle._src.fluid.metrics.base import MetricBase, number, numbers
from paddle._src.fluid.metrics.detection import DetectionMAP
from refluid.errors import Unsupported
from refluid.ops.metrics.classification import roc_area

__all__ = [
    "Accuracy",
    "Auc",
    "ChunkEvaluator",
    "CompositeMetric",
    "DetectionMAP",
    "EditDistance",
    "MetricBase",
    "Precision",
    "Recall",
]


class CompositeMetric(MetricBase):
    """Several metrics of the same predictions.

    `add_metric` adds one, and `eval` gives a list of their scores.
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._metrics: list[MetricBase] = []

    def add_metric(self, metric: MetricBase) -> None:
        if not isinstance(metric, MetricBase):
            raise ValueError(f"metric must be a MetricBase, not {type(metric).__name__}")
        self._metrics.append(metric)

    def reset(self) -> None:
        for metric in self._metrics:
            metric.reset()

    def update(self, preds: Any, labels: Any) -> None:
        for metric in self._metrics:
            metric.update(preds, labels)

    def eval(self) -> list[Any]:
        return [metric.eval() for metric in self._metrics]


class Precision(MetricBase):
    """Of the predictions that round to 1, the share whose label is 1.

    >>> metric = fluid.metrics.Precision()
    >>> metric.update(preds=np.array([0.9, 0.8, 0.1]), labels=np.array([1, 0, 0]))
    >>> metric.eval()
    0.5
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.tp = self.fp = 0

    def update(self, preds: Any, labels: Any) -> None:
        claimed, true = _positives(preds, labels)
        self.tp += int((claimed & true).sum())
        self.fp += int((claimed & ~true).sum())

    def eval(self) -> float:
        return self.tp / max(self.tp + self.fp, 1)


class Recall(MetricBase):
    """Of the labels that are 1, the share whose prediction rounds to 1.

    >>> metric = fluid.metrics.Recall()
    >>> metric.update(preds=np.array([0.9, 0.8, 0.1]), labels=np.array([1, 0, 0]))
    >>> metric.eval()
    1.0
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.tp = self.fn = 0

    def update(self, preds: Any, labels: Any) -> None:
        claimed, true = _positives(preds, labels)
        self.tp += int((claimed & true).sum())
        self.fn += int((~claimed & true).sum())

    def eval(self) -> float:
        return self.tp / max(self.tp + self.fn, 1)


class Accuracy(MetricBase):
    """The mean of the batches' accuracies, each weighted by its size.

    >>> metric = fluid.metrics.Accuracy()
    >>> metric.update(1.0, weight=3)
    >>> metric.update(0.0, weight=1)
    >>> float(metric.eval())
    0.75
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.value = self.weight = 0.0

    def update(self, value: Any, weight: Any) -> None:
        """Add a batch whose accuracy is `value`. Its `weight` is usually its size."""
        value, weight = numbers("value", value), number("weight", weight)
        if weight < 0:
            raise ValueError(f"weight cannot be negative, but is {weight}")
        self.value = self.value + value * weight
        self.weight = self.weight + weight

    def eval(self) -> Any:
        if self.weight == 0:
            raise ValueError("Accuracy has no data yet: call update first")
        return self.value / self.weight


class ChunkEvaluator(MetricBase):
    """Precision, recall and F1 from the three counts of `layers.chunk_eval`.

    >>> metric = fluid.metrics.ChunkEvaluator()
    >>> metric.update(num_infer_chunks=2, num_label_chunks=8, num_correct_chunks=2)
    >>> [float(score) for score in metric.eval()]
    [1.0, 0.25, 0.4]
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.num_infer_chunks = self.num_label_chunks = self.num_correct_chunks = 0

    def update(  # type: ignore[override]
        self, num_infer_chunks: Any, num_label_chunks: Any, num_correct_chunks: Any
    ) -> None:
        """Add a batch's counts of predicted, true and correct chunks."""
        inferred = self.num_infer_chunks + numbers("num_infer_chunks", num_infer_chunks)
        labeled = self.num_label_chunks + numbers("num_label_chunks", num_label_chunks)
        correct = self.num_correct_chunks + numbers("num_correct_chunks", num_correct_chunks)
        self.num_infer_chunks, self.num_label_chunks = inferred, labeled
        self.num_correct_chunks = correct

    def eval(self) -> tuple[Any, Any, Any]:
        """Precision, recall and F1 so far. One whose divisor is zero is 0."""
        inferred, labeled = self.num_infer_chunks, self.num_label_chunks
        correct = self.num_correct_chunks
        return (
            correct / inferred if inferred else 0,
            correct / labeled if labeled else 0,
            2 * correct / (inferred + labeled) if correct else 0,
        )


class EditDistance(MetricBase):
    """The mean of `layers.edit_distance`, and the share of sequences that have any error.

    `update` takes that layer's two results.
    """

    def __init__(self, name: str | None) -> None:
        super().__init__(name)
        self.total_distance = 0.0
        self.seq_num = self.instance_error = 0

    def update(self, distances: Any, seq_num: Any) -> None:
        distances, seq_num = _array("distances", distances), number("seq_num", seq_num)
        self.total_distance += float(distances.sum())
        self.seq_num += seq_num
        self.instance_error += seq_num - int((distances == 0).sum())

    def eval(self) -> tuple[Any, Any]:
        if self.seq_num == 0:
            raise ValueError("EditDistance has no data yet: call update first")
        return self.total_distance / self.seq_num, self.instance_error / self.seq_num


class Auc(MetricBase):
    """The area under the ROC curve, for predictions whose second column is the chance of a 1.

    Args:
        curve: Must be "ROC".
        num_thresholds: Chances are rounded down to multiples of one over this.

    >>> metric = fluid.metrics.Auc("auc")
    >>> metric.update(np.array([[0.9, 0.1], [0.4, 0.6], [0.3, 0.7]]), np.array([0, 1, 0]))
    >>> metric.eval()
    0.5
    """

    def __init__(self, name: str | None, curve: str = "ROC", num_thresholds: int = 4095) -> None:
        super().__init__(name)
        if curve != "ROC":
            raise Unsupported(f"curve={curve!r}: only the area under the ROC curve is computed")
        self._num_thresholds = num_thresholds
        self.reset()

    def reset(self) -> None:
        self._stat_pos, self._stat_neg = np.zeros((2, self._num_thresholds + 1))

    def update(self, preds: Any, labels: Any) -> None:
        """Add a batch: `preds` of [N, 2], and N `labels`, of which any but 0 is positive."""
        positive = _array("labels", labels).ravel() != 0
        scores = _array("preds", preds)[: len(positive), 1].astype(np.float64).ravel()
        if not ((scores >= 0) & (scores <= 1)).all():
            raise ValueError("preds must hold probabilities from 0 to 1")
        buckets = (scores * self._num_thresholds).astype(np.int64)
        np.add.at(self._stat_pos, buckets[positive], 1)
        np.add.at(self._stat_neg, buckets[~positive], 1)

    @staticmethod
    def trapezoid_area(x1: float, x2: float, y1: float, y2: float) -> float:
        """The area under the line from (x1, y1) to (x2, y2)."""
        return (y1 + y2) / 2 * abs(x2 - x1)

    def eval(self) -> float:
        return float(roc_area(torch.as_tensor(self._stat_pos), torch.as_tensor(self._stat_neg)))


def _array(name: str, value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray | np.generic):
        raise ValueError(f"{name} must be an array, not {type(value).__name__}")
    return np.asarray(value)


def _positives(preds: Any, labels: Any) -> tuple[np.ndarray, np.ndarray]:
    claimed, true = np.rint(_array("preds", preds)) == 1, _array("labels", labels) == 1
    if claimed.size != true.size:
        raise ValueError(f"there are {claimed.size} preds but {true.size} labels")
    return claimed.ravel(), true.ravel()
