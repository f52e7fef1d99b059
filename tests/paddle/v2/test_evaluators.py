import numpy as np
import pytest

import paddle.v2 as paddle
from paddle.v2 import evaluator, layer
from v2_checks import dense, integers

CHANCES = np.array([0.9, 0.8, 0.3, 0.6, 0.2])
SCORES, LABELS = np.c_[1 - CHANCES, CHANCES], [1, 0, 1, 1, 0]


def metrics(inputs, *columns):
    """Over two batches, which the metrics must join."""
    cost = layer.sum_cost(layer.fc(inputs[0], 1))
    trainer = paddle.trainer.SGD(
        cost, paddle.parameters.create(cost), paddle.optimizer.Momentum(), extra_layers=inputs
    )
    samples = list(zip(*columns))
    return pytest.approx(trainer.test(lambda: [samples[:1], samples[1:]]).metrics)


def test_rows_against_labels():
    inputs = [dense("scores", 2), integers("label", 2)]
    evaluator.classification_error(*inputs, name="error")
    evaluator.auc(*inputs)
    evaluator.precision_recall(*inputs, positive_label=1, name="one")
    evaluator.sum(inputs[0], "sum")
    evaluator.column_sum(inputs[0], "last")
    assert metrics(inputs, SCORES, LABELS) == {
        "error": 2 / 5,
        "__auc_evaluator_0__": 4 / 6,
        "one.precision": 2 / 3,
        "one.recal": 2 / 3,
        "one.F1-score": 2 / 3,
        "sum": 1,
        "last": CHANCES.mean(),
    }


def test_pairs_are_counted_within_a_query():
    inputs = [dense("scores", 2), integers("label", 2), integers("query", 9)]
    evaluator.pnpair(*inputs, name="pairs")
    assert metrics(inputs, SCORES, LABELS, [7, 7, 7, 3, 3]) == {"pairs": 2}


def test_chunks():
    inputs = [dense("scores", 3, 1), integers("tags", 3, 1)]
    guess = layer.max_id(inputs[0])
    evaluator.chunk(guess, inputs[1], "IOB", 1, name="c")
    guesses = [np.eye(3)[tags] for tags in ([0, 1, 2, 0], [0, 0])]
    found = metrics([*inputs, guess], guesses, [[0, 1, 2, 2], [0, 1]])
    assert found == {"c.precision": 1 / 4, "c.recall": 1 / 2, "c.F1-score": 1 / 3}


def test_ctc_errors():
    inputs = [dense("scores", 3, 1), integers("label", 2, 1)]
    evaluator.ctc_error(*inputs, name="c")
    paths = [np.eye(3)[path] for path in ([0, 0, 2, 1], [2, 1, 2])]
    assert metrics(inputs, paths, [[0, 1], [1, 0]]) == {
        "c.error": 1 / 4,
        "c.deletion_error": 1 / 4,
        "c.insertion_error": 0,
        "c.substitution_error": 0,
        "c.sequence_error": 1 / 2,
    }


@pytest.mark.parametrize(
    ("kind", "labels", "error"),
    [
        (paddle.data_type.dense_vector, [[0, 0, 1, 0], [1, 0, 0, 1]], (2 + 1) / 2),
        (paddle.data_type.sparse_binary_vector, [[2], [0, 3]], (2 + 0) / 8),
        (paddle.data_type.sparse_float_vector, [[(2, 0.1)], [(0, -1), (3, 0)]], (2 + 0) / 8),
    ],
)
def test_errors_against_vectors_of_labels(kind, labels, error):
    """A score on the threshold is a no against dense labels, and a yes against sparse ones."""
    inputs = [dense("scores", 4), layer.data("labels", kind(4))]
    evaluator.classification_error(*inputs, name="error")
    scores = [[0.9, 0.9, 0.9, 0.1], [0.5, 0.1, 0.1, 0.9]]
    assert metrics(inputs, scores, labels) == {"error": error}


def test_precision_counts_every_listed_column_of_sparse_labels():
    inputs = [dense("scores", 2), layer.data("labels", paddle.data_type.sparse_float_vector(2))]
    evaluator.precision_recall([inputs[0]], inputs[1], positive_label=1, name="p")
    labels = [[(1, -1.0)] if each else [] for each in LABELS]
    wanted = dict.fromkeys(["p.precision", "p.recal", "p.F1-score"], 2 / 3)
    assert metrics(inputs, SCORES, labels) == wanted


@pytest.mark.parametrize(
    ("chances", "labels", "area"),
    [(CHANCES, [2, 0.9, -1, 1, -0.5], 4 / 6), ([2e-9, 1e-9], [1, 0], 1 / 2)],
)
def test_auc_truncates_labels_and_bins_probabilities(chances, labels, area):
    inputs = [dense("scores", 1), dense("label", 1)]
    evaluator.auc(*inputs, name="auc")
    assert metrics(inputs, chances, labels) == {"auc": area}


@pytest.mark.parametrize("add", [evaluator.classification_error, evaluator.precision_recall])
@pytest.mark.parametrize("make", [lambda: integers("label", 9), lambda: dense("label", 1)])
def test_labels_that_do_not_fit_the_scores_are_refused(add, make):
    inputs = [dense("scores", 2), make()]
    add(*inputs)
    with pytest.raises(ValueError, match=r"label 2 is not one of|do not fit scores"):
        metrics(inputs, SCORES, [2] * 5)
