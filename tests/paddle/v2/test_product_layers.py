"""Bilinear, gated and selective layers, attention with heads, and the rarer costs."""

import itertools

import numpy as np
import pytest

import paddle.v2 as paddle
from cases import sample
from paddle.v2 import activation, data_type, layer
from v2_checks import (
    check,
    close,
    dense,
    gradients_of,
    integers,
    random_parameters,
    sequences,
    sigmoid,
    softmax,
)

A, B, STEPS = sample(2, 6), sample(2, 3), sequences(3, 3, 2)


def test_tensor():
    out = layer.tensor(dense("a", 6), dense("b", 3), 4)
    check(out, [A, B], lambda w, b: np.einsum("ni,kij,nj->nk", A, w.reshape(4, 6, 3), B) + b)


def test_conv_shift():
    wanted = sum(np.roll(A, 1 - j, 1) * B[:, j, None] for j in range(3))
    check(layer.conv_shift(dense("a", 6), dense("b", 3)), [A, B], lambda: wanted)


def test_row_conv_looks_ahead_within_a_sequence():
    def formula(w):
        return np.vstack([x * w[0] + np.vstack([x[1:], 0 * x[:1]]) * w[1] for x in STEPS])

    check(layer.row_conv(dense("x", 3, 1), 2), [STEPS], formula)


@pytest.mark.parametrize(
    ("options", "run"),
    [
        ({}, 1),
        ({"partial_sum": 2}, 2),
        ({"channel_shared": False}, 3),
        ({"channel_shared": True}, 6),
    ],
)
def test_prelu(options, run):
    out = layer.prelu(dense("a", 6, height=1, width=3), **options)
    check(out, [A], lambda w: np.where(A > 0, A, A * w.repeat(run)))


def selecting(**options):
    x, select = dense("a", 6), layer.data("select", data_type.sparse_binary_vector(5))
    return layer.selective_fc(x, 5, select, activation.Softmax(), **options)


def test_selective_fc_keeps_the_listed_columns():
    columns = np.array([[0, 3], [1, 4]])
    out = selecting()
    check(out, [A, columns], lambda w, b: softmax(np.take_along_axis(A @ w.T + b, columns, 1)))
    with pytest.raises(Exception, match="as many columns"):
        paddle.infer(out, paddle.parameters.create(out), [(A[0], [1]), (A[1], [1, 2])])


def test_selective_fc_generates_among_zeros():
    out = selecting(pass_generation=True)
    parameters, (w, b) = random_parameters(out)
    kept = np.exp(A @ w.T + b) * [[0, 1, 0, 0, 0], [1, 0, 1, 1, 0]]
    got = paddle.infer(out, parameters, [(A[0], [1]), (A[1], [0, 2, 3])])
    close(got, kept / kept.sum(1, keepdims=True))


def test_gated_unit():
    out = layer.gated_unit(dense("a", 6), 2)
    check(out, [A], lambda w, b, gate_w, gate_b: (A @ w + b) * sigmoid(A @ gate_w + gate_b))


def test_gru_step_naive():
    h = B[:, :2]

    def formula(update_w, update_b, reset_w, reset_b, w, b):
        update = sigmoid(A[:, :2] + h @ update_w + update_b)
        reset = sigmoid(A[:, 2:4] + h @ reset_w + reset_b)
        return h + update * (np.tanh(A[:, 4:] + (h * reset) @ w + b) - h)

    check(layer.gru_step_naive(dense("a", 6), dense("h", 2)), [A, h], formula)


def test_sampling_id_follows_the_probabilities():
    out = layer.sampling_id(dense("p", 3))
    ids = paddle.infer(out, paddle.parameters.create(out), [([0.2, 0, 0.8],)] * 2000, field="id")
    assert set(ids) == {0, 2} and np.mean(ids == 2) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("level", [0, 1])
def test_sub_seq(level):
    x, bounds = dense("x", 3, 1), [integers(name, 4, level) for name in ("offsets", "sizes")]
    out = layer.pooling(layer.sub_seq(x, *bounds, bias_attr=True), paddle.pooling.Sum())
    columns = [[[1], [0]], [[2], [1]]] if level else [[1, 0], [2, 1]]
    check(
        out, [STEPS, *columns], lambda b: np.vstack([(STEPS[0][1:] + b).sum(0), STEPS[1][:1] + b])
    )


@pytest.mark.parametrize("kind", ["dot-product attention", "additive attention"])
def test_multi_head_attention(kind):
    query, keys = dense("query", 6), dense("keys", 3, 1)
    out = paddle.networks.multi_head_attention(query, keys, keys, 2, 3, 2, kind)

    def formula(to_query, to_key, to_value, *scorers):
        heads = []
        for (row, steps), head in itertools.product(zip(A, STEPS), range(2)):
            q, k, v = (
                np.split(x, 2, -1)[head] for x in (row @ to_query, steps @ to_key, steps @ to_value)
            )
            match = np.tanh(k + q) if "additive" in kind else (k @ q)[:, None] / 2**0.5
            heads.append(softmax((match @ scorers[head]).ravel()) @ v)
        return np.reshape(heads, (2, 6))

    check(out, [A, STEPS], formula)


def ctc_loss(chances, label):
    paths = itertools.product(range(3), repeat=len(chances))
    spell = (p for p in paths if [k for k, _ in itertools.groupby(p) if k != 2] == label)
    return -np.log(sum(chances[range(len(path)), path].prod() for path in spell))


@pytest.mark.parametrize(
    ("act", "function"), [(activation.Softmax, softmax), (activation.Sigmoid, sigmoid)]
)
def test_ctc_sums_over_paths_with_the_blank_last(act, function):
    chances, labels = layer.fc(dense("x", 3, 1), 3, act(), bias_attr=False), [[0, 0], [1]]
    label = integers("label", 2, 1)
    cost = layer.ctc(chances, label)
    check(
        cost,
        [STEPS, labels],
        lambda w: [[ctc_loss(function(x @ w), y)] for x, y in zip(STEPS, labels)],
    )
    parameters, _ = random_parameters(cost)
    (whole,), (third,) = (
        gradients_of(each, parameters, [(STEPS[0], labels[0])]).values()
        for each in (cost, layer.ctc(chances, label, norm_by_times=True))
    )
    close(third, whole / 3)


def test_cross_entropy_with_selfnorm():
    scores = layer.fc(dense("a", 6), 3, activation.Exp(), bias_attr=False)
    cost = layer.cross_entropy_with_selfnorm_cost(
        scores, integers("y", 3), softmax_selfnorm_alpha=0.3
    )

    def formula(w):
        log_sum = np.log(np.exp(A @ w).sum(1))
        return (log_sum - (A @ w)[[0, 1], [2, 0]] + 0.3 * log_sum**2)[:, None]

    check(cost, [A, [2, 0]], formula)
