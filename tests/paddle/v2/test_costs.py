import itertools

import numpy as np
import pytest

import paddle.v2 as paddle
from cases import sample
from paddle.v2 import activation, layer
from paddle.v2.attr import Param
from v2_checks import (
    LINEAR,
    check,
    close,
    costs,
    dense,
    gradients_of,
    integers,
    random_parameters,
    sequences,
    sigmoid,
    softmax,
    train,
)

X, TARGET, WEIGHT = 3 * sample(5, 4), sample(5, 3, seed=1), sample(5, 1, low=0.1)
CLASSES, BITS = [2, 0, 1, 1, 0], [1, 0, 0, 1, 1]


def scores(size, act=LINEAR, level=0):
    return layer.fc(dense("x", 4, level), size, act, bias_attr=False)


def row_sums(values):
    return values.sum(1, keepdims=True)


def huber(errors, delta):
    size = np.abs(errors)
    return row_sums(np.where(size < delta, size**2 / 2, delta * (size - delta / 2)))


@pytest.mark.parametrize(
    ("cost", "options", "formula"),
    [
        (layer.square_error_cost, {}, lambda errors: row_sums(errors**2)),
        (layer.regression_cost, {}, lambda errors: row_sums(errors**2)),
        (layer.huber_regression_cost, {"delta": 0.7}, lambda errors: huber(errors, 0.7)),
        (layer.smooth_l1_cost, {}, lambda errors: huber(errors, 1)),
    ],
)
def test_regression(cost, options, formula):
    check(cost(scores(3), dense("y", 3), **options), [X, TARGET], lambda w: formula(X @ w - TARGET))


@pytest.mark.parametrize("cost", [layer.classification_cost, layer.cross_entropy_cost])
def test_weighted_cross_entropy(cost):
    output = cost(scores(3, activation.Softmax()), integers("y", 3), weight=dense("weight", 1))
    chosen = np.arange(5), CLASSES, None
    check(output, [X, CLASSES, WEIGHT], lambda w: -np.log(softmax(X @ w)[chosen]) * WEIGHT)


def test_classification_cost_insists_on_a_softmax():
    with pytest.raises(ValueError, match="must have act=Softmax"):
        layer.classification_cost(scores(3), integers("y", 3))


def test_an_integer_is_one_hot_among_binary_labels():
    cost = layer.multi_binary_label_cross_entropy_cost(
        scores(3, activation.Sigmoid()), integers("y", 3)
    )
    signs = 2 * np.eye(3)[CLASSES] - 1
    check(cost, [X, CLASSES], lambda w: -row_sums(np.log(sigmoid(signs * (X @ w)))))


def test_huber_classification():
    def formula(w):
        margin = X @ w * (2 * np.c_[BITS] - 1)
        return np.select([margin < -1, margin < 1], [-4 * margin, (1 - margin) ** 2])

    check(layer.huber_classification_cost(scores(1), integers("y", 2)), [X, BITS], formula)


def test_rank_cost():
    def formula(w):
        lead = X @ w - WEIGHT
        return np.log1p(np.exp(lead)) - np.c_[BITS] * lead

    cost = layer.rank_cost(scores(1), dense("right", 1), dense("y", 1))
    check(cost, [X, WEIGHT, np.c_[BITS]], formula, no_grad=["y"])


def test_coeff_scales_the_gradient_and_not_the_reported_cost():
    cost = layer.square_error_cost(scores(3), dense("y", 3), coeff=0.25)
    parameters, (w,) = random_parameters(cost)
    _, events = train(cost, parameters, [list(zip(X, TARGET))])
    close(costs(events)[0], ((X @ w - TARGET) ** 2).sum() / 5)
    close(parameters.get_grad("___fc_layer_0__.w0"), (0.5 * X.T @ (X @ w - TARGET)).ravel())


def test_lambda_cost_reports_ndcg_and_training_raises_it():
    cost = layer.lambda_cost(scores(1, level=1), dense("relevance", 1, 1), NDCG_num=3)
    parameters, (w,) = random_parameters(cost)
    relevance = np.c_[(X @ -w).ravel().argsort().argsort()].astype("float32")
    gains, discounts = 2 ** relevance.ravel() - 1, 1 / np.log2([2, 3, 4])
    ndcg = np.sort(gains)[:3] @ discounts / (np.sort(gains)[::-1][:3] @ discounts)
    close(paddle.infer(cost, parameters, [(X, relevance)]), np.full((5, 1), ndcg))
    train(cost, parameters, [[(X, relevance)]] * 60, paddle.optimizer.Adam(learning_rate=0.1))
    assert paddle.infer(cost, parameters, [(X, relevance)])[0, 0] > 0.95


ROWS, TAGS = sequences(4, 3, 1), [[0, 2, 1], [1]]


def path_scores(emission, transitions):
    def score(path):
        moves = sum(transitions[a + 2, b] for a, b in itertools.pairwise(path))
        ends = transitions[0, path[0]] + transitions[1, path[-1]]
        return ends + moves + emission[range(len(path)), path].sum()

    return {path: score(path) for path in itertools.product(range(3), repeat=len(emission))}


def test_crf():
    def formula(w, transitions):
        tables = [path_scores(rows @ w, transitions) for rows in ROWS]
        totals = [np.logaddexp.reduce(list(table.values())) for table in tables]
        return np.c_[[z - table[tuple(tags)] for z, table, tags in zip(totals, tables, TAGS)]]

    check(layer.crf(scores(3, level=1), integers("y", 3, 1)), [ROWS, TAGS], formula)


def test_crf_decoding_gives_the_best_path_and_marks_wrong_tags():
    def best(w, transitions):
        tables = [path_scores(rows @ w, transitions) for rows in ROWS]
        return np.concatenate([max(table, key=table.get) for table in tables])

    output = layer.crf_decoding(scores(3, level=1), 3, integers("y", 3, 1))
    check(output, [ROWS, TAGS], best, field="id")
    wrong = lambda *values: np.c_[best(*values) != np.concatenate(TAGS)]  # noqa: E731
    check(output, [ROWS, TAGS], wrong, differentiable=False)


def test_warp_ctc():
    labels = [[1, 2], [2]]

    def loss(probabilities, label):
        steps = range(len(probabilities))
        paths = itertools.product(range(3), repeat=len(steps))
        fitting = (p for p in paths if [k for k, _ in itertools.groupby(p) if k] == label)
        return -np.log(sum(probabilities[steps, path].prod() for path in fitting))

    cost = layer.warp_ctc(scores(3, level=1), integers("y", 3, 1), size=3)
    check(
        cost,
        [ROWS, labels],
        lambda w: np.c_[[loss(softmax(rows @ w), y) for rows, y in zip(ROWS, labels)]],
    )


def test_hsigmoid_gives_probabilities_along_a_tree():
    labels = [0, 1, 2, 3, 3]

    def formula(w, b):
        first, second = np.divmod(labels, 2)
        nodes = X @ w.T + b
        sides = (2 * first - 1) * nodes[:, 0], (2 * second - 1) * nodes[range(5), 1 + first]
        return -np.c_[np.log(sigmoid(sides[0]) * sigmoid(sides[1]))]

    check(layer.hsigmoid(dense("x", 4), integers("y", 4)), [X, labels], formula)


def test_nce_with_noise_that_is_always_the_last_class():
    cost = layer.nce(dense("x", 4), integers("y", 3), num_neg_samples=2, neg_distribution=[0, 0, 1])
    odds = lambda w, b: sigmoid(X @ w.T + b)[:, 2:]  # noqa: E731
    check(
        cost,
        [X, [2] * 5],
        lambda *p: -np.log(odds(*p) / (odds(*p) + 2)) - 2 * np.log(2 / (odds(*p) + 2)),
    )


@pytest.mark.parametrize("gold", range(4))
def test_cross_entropy_over_a_beam_that_the_gold_path_joins(gold):
    rows, candidates = sequences(4, 4)[0], scores(1, level=1)
    stage = layer.BeamInput(
        candidates, layer.kmax_seq_score(candidates, beam_size=2), integers("y", 4)
    )

    def formula(w):
        values = (rows @ w).ravel()
        kept = sorted({*values.argsort()[-2:], gold})
        return [[np.logaddexp.reduce(values[kept]) - values[gold]]]

    check(layer.cross_entropy_over_beam([stage]), [[rows], [gold]], formula)


def test_several_costs_add_their_gradients_in_a_shared_parameter():
    x = dense("x", 4)
    parts = [layer.fc(x, 1, LINEAR, param_attr=Param("w"), bias_attr=False) for _ in range(2)]
    both = [layer.sum_cost(part) for part in parts]
    gradients = gradients_of(both, paddle.parameters.create(both), list(zip(X)))
    close(gradients["w"], 2 * X.sum(0))
