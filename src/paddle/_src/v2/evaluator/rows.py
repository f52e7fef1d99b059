"""Evaluators that judge each row, with an optional weight for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.v2.builder import NetworkBuilder
from paddle._src.v2.config_base import Layer
from paddle._src.v2.data_type import DataType
from paddle._src.v2.evaluator.base import add_evaluator, array, ratio
from refluid.core.values import Ragged

__all__ = ["auc", "classification_error", "column_sum", "pnpair", "precision_recall", "sum"]

_AUC_BINS = 2**24 - 1


def _numbers(at: NetworkBuilder, *inputs: Layer) -> list[Variable]:
    return [at.numbers(x) for x in inputs]


def scores_and_labels(
    at: NetworkBuilder, input: Layer, label: Layer, *weight: Layer
) -> list[Variable]:
    if columns := at.fields[label].get("columns"):
        # A column is true if it is listed, whatever its entry.
        listed = emit("v2_densify", Columns=columns, width=label.size)
        return [at.numbers(input), listed, *_numbers(at, *weight)]
    if "id" not in at.fields[label]:
        return _numbers(at, input, label, *weight)
    # Logits rank as probabilities do, and reading them lets the softmax fuse with its loss.
    scores = at.fields[input].get("before_softmax") or at.rows(input)
    return [scores, at.ids(label), *_numbers(at, *weight)]


def _truth(scores: Ragged, labels: Ragged) -> np.ndarray:
    """Labels that fit the scores: a column's number for each row, or a value for each score."""
    truth, (count, width) = array(labels), scores.rows.shape
    is_integer = truth.dtype.kind != "f"
    if truth.shape != (count, 1 if is_integer else width):
        raise ValueError(f"labels of the shape {truth.shape} do not fit scores of {(count, width)}")
    if is_integer and (wrong := (truth < 0) | (truth >= width)).any():
        raise ValueError(f"the label {truth[wrong][0]} is not one of the scores' {width} columns")
    return truth


def _weights(weight: Ragged | None, like: Ragged) -> np.ndarray:
    return np.ones(len(like.rows)) if weight is None else array(weight).ravel().astype(np.float64)


def _mean(tallies: Sequence[Any]) -> dict[str, Any]:
    return {"": ratio(*np.sum(tallies, axis=0))}


def row_errors(label: Layer, scores: Ragged, labels: Ragged, top_k: int, cut: float) -> np.ndarray:
    truth = _truth(scores, labels)
    if label.kind == DataType.Dense:
        return ((array(scores) > cut) != (truth > cut)).sum(1)
    if label.kind != DataType.Index:
        return ((array(scores) >= cut) != (truth > 0)).mean(1)
    if top_k == 1:
        return array(scores).argmax(1) != truth[:, 0]
    return (scores.rows.topk(top_k).indices.numpy(force=True) != truth).all(1)


def classification_error(
    input: Layer,
    label: Layer,
    name: str | None = None,
    weight: Layer | None = None,
    top_k: int | None = None,
    threshold: float | None = None,
) -> None:
    """The share of rows whose label is not among the `top_k` columns, by default the best one.

    For vectors of labels it counts the columns on the wrong side of `threshold`, or 0.5: their
    number in a row if the labels are dense, and their share of it if they are sparse.

    >>> x = layer.data("x", data_type.dense_vector(8))
    >>> label = layer.data("label", data_type.integer_value(3))
    >>> guess = layer.fc(x, 3, paddle.activation.Softmax())
    >>> paddle.evaluator.classification_error(guess, label, name="top2", top_k=2)
    >>> cost = layer.cross_entropy_cost(guess, label)
    >>> trainer = paddle.trainer.SGD(cost, paddle.parameters.create(cost), paddle.optimizer.Adam())
    >>> list(trainer.test(lambda: [[(np.ones(8), 1)]]).metrics)
    ['top2']
    """
    cut = 0.5 if threshold is None else threshold

    def tally(scores: Ragged, labels: Ragged, weight: Ragged | None = None) -> tuple[float, float]:
        weights, wrong = (
            _weights(weight, scores),
            row_errors(label, scores, labels, top_k or 1, cut),
        )
        return (wrong * weights).sum(), weights.sum()

    add_evaluator(
        "classification_error", name, [input, label, weight], scores_and_labels, tally, _mean
    )


def _add_sum(kind: str, name: str | None, inputs: list[Any], columns: slice) -> None:
    def tally(values: Ragged, weight: Ragged | None = None) -> tuple[float, float]:
        weights = _weights(weight, values)
        return (array(values)[:, columns].sum(1) * weights).sum(), weights.sum()

    add_evaluator(kind, name, inputs, _numbers, tally, _mean)


def sum(input: Layer, name: str | None = None, weight: Layer | None = None) -> None:
    """The mean, over rows, of their sums."""
    _add_sum("sum", name, [input, weight], slice(None))


def column_sum(input: Layer, name: str | None = None, weight: Layer | None = None) -> None:
    """The mean of the last column."""
    _add_sum("column_sum", name, [input, weight], slice(-1, None))


def auc(input: Layer, label: Layer, name: str | None = None, weight: Layer | None = None) -> None:
    """The area under the ROC curve of the last column. It is 0 unless both classes occur.

    A label is negative if its integer part is 0.
    """
    if label.kind != DataType.Index:
        label.require_size(label, 1)

    def read(at: NetworkBuilder, input: Layer, label: Layer, *weight: Layer) -> list[Variable]:
        truth = at.ids(label) if label.kind == DataType.Index else at.numbers(label)
        return [at.numbers(input), truth, *_numbers(at, *weight)]

    def tally(scores: Ragged, labels: Ragged, weight: Ragged | None = None) -> np.ndarray:
        last = array(scores)[:, -1]
        # Probabilities in one of the original's bins are tied.
        binned = np.floor(last * np.float32(_AUC_BINS)).astype(np.float64) / _AUC_BINS
        last = np.where((last >= 0) & (last <= 1), binned, last)
        return np.stack([last, np.trunc(array(labels)[:, 0]), _weights(weight, scores)])

    def report(tallies: Sequence[np.ndarray]) -> dict[str, Any]:
        scores, labels, weights = np.hstack(tallies)
        ranks = np.unique(scores, return_inverse=True)[1]
        yes, no = (np.bincount(ranks, weights * side) for side in (labels != 0, labels == 0))
        return {"": ratio((yes * (no.cumsum() - no / 2)).sum(), yes.sum() * no.sum())}

    add_evaluator("auc", name, [input, label, weight], read, tally, report)


def pnpair(
    input: Layer,
    label: Layer,
    query_id: Layer,
    weight: Layer | None = None,
    name: str | None = None,
) -> None:
    """Of the pairs of rows in one query, those that the last column orders rightly over wrongly.

    Args:
        label: Integers. The row with the greater one should score higher.
        query_id: Integers, which are equal for the rows of one query.
    """

    def read(
        at: NetworkBuilder, input: Layer, label: Layer, query: Layer, *weight: Layer
    ) -> list[Any]:
        return [at.rows(input), at.ids(label), at.ids(query), *_numbers(at, *weight)]

    def tally(scores: Ragged, labels: Ragged, query: Ragged, weight: Ragged | None = None) -> Any:
        columns = [array(each)[:, -1] for each in (query, scores, labels)]
        return np.stack([*columns, _weights(weight, scores)])

    def report(tallies: Sequence[np.ndarray]) -> dict[str, Any]:
        table, right, wrong = np.hstack(tallies), 0.0, 0.0
        table = table[:, table[0].argsort()]
        for _, scores, labels, weights in np.hsplit(table, np.flatnonzero(np.diff(table[0])) + 1):
            pairs = (labels[:, None] > labels) * (weights[:, None] + weights) / 2
            right += pairs[scores[:, None] > scores].sum()
            wrong += pairs[scores[:, None] < scores].sum()
        return {"": right / (wrong or 1)}

    add_evaluator("pnpair", name, [input, label, query_id, weight], read, tally, report)


def precision_recall(
    input: Layer,
    label: Layer,
    positive_label: int | None = None,
    weight: Layer | None = None,
    name: str | None = None,
) -> None:
    """The precision, recall ("recal") and F1 of one class, or else of the mean class.

    Args:
        positive_label: That one class. Without it, the macro and micro averages are reported too.
    """

    def tally(scores: Ragged, labels: Ragged, weight: Ragged | None = None) -> np.ndarray:
        weights, truth = _weights(weight, scores), _truth(scores, labels)
        if truth.dtype.kind == "f":
            guessed, true = array(scores) >= 0.5, truth > 0
            return (np.stack([guessed & true, guessed, true]) * weights[:, None]).sum(1)
        guessed, true = array(scores).argmax(1), truth[:, 0]
        counted = (true, weights * (guessed == true)), (guessed, weights), (true, weights)
        return np.stack([np.bincount(ids, weight, scores.rows.shape[1]) for ids, weight in counted])

    def scores(precision: Any, recall: Any, *names: str) -> dict[str, Any]:
        f1 = ratio(2 * precision * recall, precision + recall)
        return {f".{key}": value for key, value in zip(names, (precision, recall, f1))}

    def report(tallies: Sequence[np.ndarray]) -> dict[str, Any]:
        right, *counts = np.sum(tallies, axis=0)
        by_class, plain = [ratio(right, n, 1.0) for n in counts], ("precision", "recal", "F1-score")
        if positive_label is not None and positive_label >= 0:
            return scores(by_class[0][positive_label], by_class[1][positive_label], *plain)
        kinds = "precision", "recall", "F1-score"
        macro = by_class[0].mean(), by_class[1].mean()
        micro = ratio(right.sum(), counts[0].sum(), 1.0), ratio(right.sum(), counts[1].sum(), 1.0)
        micro_kinds = kinds[:1] if label.kind == DataType.Index else kinds
        return (
            scores(*macro, *plain)
            | scores(*macro, *(f"macro-average-{kind}" for kind in kinds))
            | scores(*micro, *(f"micro-average-{kind}" for kind in micro_kinds))
        )

    add_evaluator(
        "precision_recall", name, [input, label, weight], scores_and_labels, tally, report
    )
