"""Tables of single numbers, in which a row's gradient is the count of its word."""

import numpy as np
import pytest

import paddle.v2 as paddle
from paddle.v2 import layer, optimizer
from paddle.v2.attr import Param
from refluid.errors import FeedError
from v2_checks import LINEAR, check, close, dense, integers, sequences, train

BATCHES = [[0, 0, 1], [1], [-1], [1, -1], [2, 0], [1]]
COUNTS = np.array([[words.count(word) for word in range(4)] for words in BATCHES])
RATE, RHO = 0.1, 0.8


def looked_up(attr):
    return layer.embedding(integers("words", 4, 1), 1, param_attr=attr), BATCHES


def looked_up_in_a_step(attr):
    rows = layer.recurrent_group(
        lambda word: layer.embedding(word, 1, param_attr=attr), integers("words", 4, 1)
    )
    return rows, BATCHES


def multiplied(attr):
    return layer.fc(dense("counts", 4), 1, LINEAR, param_attr=attr, bias_attr=False), COUNTS


def trained(rule, network=looked_up, passes=1, **attr):
    output, items = network(Param("t", sparse_update=True, **attr))
    cost = layer.sum_cost(output)
    parameters = paddle.parameters.create(cost)
    parameters["t"] = np.ones(4)
    train(cost, parameters, [[(item,)] for item in items], rule, passes)
    return parameters["t"]


def row_after(counts, name, momentum=0.0, decay=0.0):
    """One row after two passes, by the original's formulas."""
    w, velocity, square, mean, scale, seen, decayed = 1, 0, 0, 0, float(name == "Momentum"), 0, 0
    for step, g in enumerate([*counts, *counts], 1):
        if g:
            kept = RHO ** (step - seen)
            if name == "AdaGrad":
                square += g**2
            else:
                square = kept * square + (1 - RHO if seen else 1) * g**2
            mean = kept * mean + (1 - RHO) * g if name == "RMSProp" else 0
            scale = 1 if name == "Momentum" else (square - mean**2 + 1e-6) ** -0.5
            velocity = momentum * velocity - RATE * scale * g
            w, seen = w + velocity, step
        if g or step % len(counts) == 0:
            w, decayed = w / (1 + RATE * scale * decay * (step - decayed)), step
    return w


@pytest.mark.parametrize("name", ["Momentum", "AdaGrad", "DecayedAdaGrad", "RMSProp"])
@pytest.mark.parametrize(("momentum", "decay"), [(0, 0), (0.9, 0), (0, 0.3)])
@pytest.mark.parametrize("network", [looked_up, looked_up_in_a_step, multiplied])
def test_a_row_rests_until_it_occurs(name, momentum, decay, network):
    settings = {} if name in ("Momentum", "AdaGrad") else {"rho": RHO}
    rule = getattr(optimizer, name)(learning_rate=RATE, **settings)
    table = trained(rule, network, passes=2, momentum=momentum, l2_rate=decay)
    close(table, [row_after(counts, name, momentum, decay) for counts in COUNTS.T])


def test_sparse_momentum_makes_up_the_way_when_a_row_occurs():
    wanted, u, v, alpha, tau = np.ones(4), 0, 1, 1, -1
    for g in COUNTS:
        tau, alpha = tau + 1 / alpha, alpha / 0.9
        u, v = u - alpha * RATE * g, v + tau * alpha * RATE * g
        wanted = np.where(g, (tau + 1 / alpha) * u + v, wanted)
    close(trained(optimizer.Momentum(0.9, sparse=True, learning_rate=RATE)), wanted)


def test_momentum_with_decay_updates_every_row():
    w, velocity = np.ones(4), 0
    for g in COUNTS:
        velocity = 0.9 * velocity - RATE * (g + 0.3 * w)
        w = w + velocity
    close(trained(optimizer.Momentum(0.9, learning_rate=RATE), l2_rate=0.3), w)


def test_a_bias_is_never_updated_by_rows():
    bias = Param("b", initial_std=0.0, sparse_update=True)
    cost = layer.sum_cost(layer.addto(dense("x", 1), bias_attr=bias))
    parameters = paddle.parameters.create(cost)
    train(cost, parameters, [[([1],)]], optimizer.Adam(learning_rate=RATE))
    close(parameters["b"], [-RATE])


def test_minus_one_gives_zeros():
    output = layer.embedding(integers("words", 3, 1), 2)
    check(output, [[[1, -1], [-1, 0]]], lambda table: table[[1, 0, 0, 0]] * np.c_[[1, 0, 0, 1]])


def test_minus_one_gives_zeros_in_front_of_a_recurrence():
    output = layer.grumemory(layer.embedding(integers("words", 3, 1), 6, param_attr=Param("t")))
    parameters = paddle.parameters.create(output)
    parameters["t"] = sequences(6, 3)[0] * np.c_[[1, 0, 1]]
    inference = paddle.inference.Inference(parameters, output)
    wanted = inference.infer([([2, 1, 0],)])
    close(inference.infer([([2, -1, 0],)]), wanted)


def test_minus_one_is_no_label():
    cost = layer.huber_classification_cost(layer.fc(dense("x", 1), 1), integers("label", 2))
    with pytest.raises(FeedError, match="-1 is not an integer from 0 to 1"):
        train(cost, paddle.parameters.create(cost), [[([1], -1)]])
