"""The cost is linear in one weight, so each batch's summed rows are its gradient."""

import io

import numpy as np
import pytest

import paddle.v2 as paddle
from cases import sample
from paddle.v2 import layer, optimizer
from paddle.v2.attr import Param
from v2_checks import LINEAR, close, dense, integers, random_parameters, train

BATCHES = [sample(2, 3, seed=seed) for seed in range(4)]
GRADIENTS = [batch.sum(0).astype("float64") for batch in BATCHES]
RATE, DECAY = 0.1, 0.3


def trained(rule, passes=1, **attr):
    """The first weight, the last, and the trainer."""
    product = layer.fc(dense("x", 3), 1, LINEAR, param_attr=Param("w", **attr), bias_attr=False)
    cost = layer.sum_cost(product)
    parameters, (first,) = random_parameters(cost)
    trainer, _ = train(cost, parameters, [list(zip(batch)) for batch in BATCHES], rule, passes)
    return first.ravel().astype("float64"), parameters["w"], trainer


def scales(name):
    square = mean = steps = 0
    for index, g in enumerate(GRADIENTS):
        if name == "AdaGrad":
            square = square + g**2
        else:
            square = g**2 if index == 0 and name != "AdaDelta" else 0.95 * square + 0.05 * g**2
        mean = 0.95 * mean + 0.05 * g if name == "RMSProp" else 0
        scale = 1 / np.sqrt(square - mean**2 + 1e-6)
        if name == "AdaDelta":
            scale = scale * np.sqrt(steps + 1e-6)
            steps = 0.95 * steps + 0.05 * (scale * g) ** 2
        yield 1 if name == "Momentum" else scale


@pytest.mark.parametrize("name", ["Momentum", "AdaGrad", "DecayedAdaGrad", "RMSProp", "AdaDelta"])
def test_rules_that_scale_a_step_with_decay_and_momentum(name):
    decay = optimizer.L2Regularization(DECAY)
    w, last, _ = trained(
        getattr(optimizer, name)(learning_rate=RATE, regularization=decay),
        momentum=0.5,
        learning_rate=2.0,
    )
    velocity = 0
    for g, scale in zip(GRADIENTS, scales(name)):
        velocity = 0.5 * velocity - 2 * RATE * scale * (g + DECAY * w)
        w = w + velocity
    close(last, w)


@pytest.mark.parametrize("rule", [optimizer.Adam, optimizer.Adamax])
def test_adam_and_adamax_ignore_decay(rule):
    w, last, _ = trained(rule(learning_rate=RATE, regularization=optimizer.L2Regularization(DECAY)))
    mean = square = peak = 0
    for step, g in enumerate(GRADIENTS, 1):
        mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g**2
        peak = np.maximum(0.999 * peak, abs(g))
        size = peak if rule is optimizer.Adamax else np.sqrt(square / (1 - 0.999**step))
        w = w - RATE / (1 - 0.9**step) * mean / size
    close(last, w)


def test_clipping_is_by_element_and_a_parameters_threshold_wins():
    rule = optimizer.Momentum(learning_rate=RATE, gradient_clipping_threshold=0.01)
    first, last, _ = trained(rule, gradient_clipping_threshold=0.4)
    close(last, first - RATE * np.clip(GRADIENTS, -0.4, 0.4).sum(0))


def test_l1_decay_follows_the_step():
    w, last, _ = trained(optimizer.Momentum(learning_rate=RATE), l1_rate=1.5, l2_rate=DECAY)
    for g in GRADIENTS:
        w = w - RATE * g
        w = np.sign(w) * np.maximum(abs(w) - RATE * 1.5, 0) / (1 + RATE * DECAY)
    close(last, w)


SEEN = np.array([2, 4, 6, 8])


@pytest.mark.parametrize(
    ("schedule", "a", "b", "factors"),
    [
        ("constant", 1, 1, [1] * 4),
        ("poly", 0.5, 2, (1 + 0.5 * SEEN) ** -2.0),
        ("caffe_poly", 7, 2, [*(1 - SEEN[:3] / 7) ** 2, 0]),
        ("exp", 0.5, 3, 0.5 ** (SEEN / 3)),
        ("discexp", 0.5, 3, 0.5 ** (SEEN // 3)),
        ("linear", 0.02, 0.01, [0.6, 0.2, 0.1, 0.1]),
        ("manual", 0, 0, [1, 0.5, 0.25, 0.25]),
    ],
)
def test_schedules_count_samples(schedule, a, b, factors):
    first, last, _ = trained(
        optimizer.Momentum(
            learning_rate=RATE,
            learning_rate_schedule=schedule,
            learning_rate_decay_a=a,
            learning_rate_decay_b=b,
            learning_rate_args="2:1,4:0.5,6:0.25",
        )
    )
    close(last, first - RATE * np.dot(factors, GRADIENTS))


def test_a_schedule_by_passes():
    stages = {"learning_rate_schedule": "pass_manual", "learning_rate_args": "0:1,1:0.5"}
    first, last, _ = trained(optimizer.Momentum(learning_rate=RATE, **stages), passes=3)
    close(last, first - 2 * RATE * sum(GRADIENTS))


def test_only_the_trainers_tar_holds_the_average():
    average = optimizer.ModelAverage(0.5, max_average_window=3)
    first, last, trainer = trained(optimizer.Momentum(learning_rate=RATE, model_average=average))
    history, file = first - RATE * np.cumsum(GRADIENTS, 0), io.BytesIO()
    trainer.save_parameter_to_tar(file)
    saved = paddle.parameters.Parameters.from_tar(io.BytesIO(file.getvalue()))
    close(saved["w"].ravel(), history.mean(0))
    close(last, history[-1])


def test_a_static_parameter_stays():
    first, last, _ = trained(optimizer.Adam(), is_static=True)
    close(last, first)


def test_a_sparse_update_touches_the_rows_seen_and_adam_refuses_it():
    table = layer.embedding(integers("word", 4), 2, param_attr=Param("t", sparse_update=True))
    cost = layer.sum_cost(table)
    parameters, (first,) = random_parameters(cost)
    train(cost, parameters, [[(1,), (1,), (3,)]], optimizer.Momentum(learning_rate=RATE))
    close(parameters["t"].reshape(4, 2), first - RATE * np.c_[[0, 2, 0, 1]])
    with pytest.raises(NotImplementedError, match="'t' has sparse_update, which adam"):
        paddle.trainer.SGD(cost, parameters, optimizer.Adam())


def test_the_last_of_a_list_of_regularizations_counts():
    decays = [optimizer.L2Regularization(9), optimizer.L2Regularization(DECAY)]
    w, last, _ = trained(optimizer.Momentum(learning_rate=RATE, regularization=decays))
    for g in GRADIENTS:
        w = w - RATE * (g + DECAY * w)
    close(last, w)
    with pytest.raises(TypeError, match="regularization takes"):
        optimizer.Momentum(regularization=0.5)
