"""Runs `paddle.v2` layers on lists of samples, and checks them against formulas."""

import numpy as np

import paddle.v2 as paddle
from cases import sample
from paddle.v2 import data_type, layer

LINEAR = paddle.activation.Linear()


def dense(name, size, level=0, **frame):
    return layer.data(name, data_type.dense_vector(size, level), **frame)


def integers(name, size, level=0):
    return layer.data(name, data_type.integer_value(size, level))


def sequences(width, *lengths, seed=0):
    return np.split(sample(sum(lengths), width, seed=seed), np.cumsum(lengths)[:-1])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def random_parameters(outputs):
    """Parameters that are all far from zero, and their values in the order of creation."""
    parameters = paddle.parameters.create(outputs)
    for seed, name in enumerate(parameters):
        parameters[name] = sample(*parameters.get_shape(name), seed=seed + 10)
    return parameters, [parameters[name] for name in parameters]


def close(got, want, tolerance=1e-5):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=20 * tolerance, atol=tolerance)


def check(output, columns, formula, field="value", differentiable=True):
    """`columns` has each data layer's items, and `formula` takes the parameters' values."""
    parameters, values = random_parameters(output)
    samples = list(zip(*columns))
    close(paddle.infer(output, parameters, samples, field=field), formula(*values))
    if differentiable and values and field == "value":
        check_gradients(output, parameters, samples, formula)


def check_gradients(output, parameters, samples, formula):
    """The gradient of the summed squares, against finite differences of the formula."""
    values = [parameters[name].astype("float64") for name in parameters]
    is_cost = output.coeff is not None
    gradients = gradients_of(
        output if is_cost else layer.sum_cost(paddle.op.square(output)), parameters, samples
    )
    for index, name in enumerate(parameters):
        step = 1e-6 * sample(*values[index].shape, seed=3).astype("float64")
        ends = (
            np.asarray(formula(*values[:index], values[index] + way * step, *values[index + 1 :]))
            for way in (1, -1)
        )
        ahead, behind = (np.sum(end if is_cost else end**2) for end in ends)
        close(gradients[name] @ step.ravel() * 1e6, (ahead - behind) / 2 * 1e6, tolerance=2e-4)


def gradients_of(cost, parameters, samples):
    train(cost, parameters, [samples], paddle.optimizer.Momentum(learning_rate=0))
    return {name: parameters.get_grad(name) for name in parameters}


def train(cost, parameters, batches, optimizer=None, passes=1, **options):
    """The trainer, and its events."""
    events = []
    trainer = paddle.trainer.SGD(
        cost, parameters, optimizer or paddle.optimizer.Momentum(), **options
    )
    trainer.train(lambda: batches, passes, events.append)
    return trainer, events


def costs(events):
    return [event.cost for event in events if isinstance(event, paddle.event.EndIteration)]
