"""Runs `paddle.v2` layers on lists of samples, and checks them against formulas."""

import numpy as np
import pytest
import torch

import paddle.v2 as paddle
from cases import sample
from paddle import fluid
from paddle._src.v2.network import Network
from paddle.v2 import data_type, layer
from paddle.v2.topology import Topology
from refluid.core.values import Ragged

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


def check(output, columns, formula, field="value", differentiable=True, no_grad=()):
    """`columns` has each data layer's items, and `formula` takes the parameters' values.

    `no_grad` names the dense data layers that get no gradient.
    """
    parameters, values = random_parameters(output)
    samples = list(zip(*columns))
    close(paddle.infer(output, parameters, samples, field=field), formula(*values))
    if differentiable and field == "value":
        check_input_gradients(output, parameters, samples, no_grad)
        if values:
            check_gradients(output, parameters, samples, formula)


def check_input_gradients(output, parameters, samples, no_grad=()):
    """What the layers before would get, against finite differences of the network."""
    network = Network.for_inference(Topology(output))
    block, feed = network.program.global_block(), network.feeder(None)(samples)
    out = block.var(network.outputs[output.name]["value"])
    names = [name for name, kind in network.data_types if kind.type == data_type.DataType.Dense]
    inputs = [block.var(network.feed_variables[name]) for name in names]
    for each in inputs:
        each.stop_gradient = False
    with fluid.program_guard(network.program), fluid.unique_name.guard("check_"):
        loss = fluid.layers.reduce_sum(fluid.layers.sin(out + 0.5))
        grads = dict(zip(names, fluid.gradients(loss, inputs)))
    assert {name for name, grad in grads.items() if grad is None} == set(no_grad)

    def fetch(variable, **changed):
        (result,) = network.run(parameters, feed | changed, [variable.name]).values()
        return result.rows.numpy(force=True).astype("float64")

    for name in set(names) - set(no_grad):
        rows, lod = feed[name]
        step = torch.from_numpy(1e-3 * sample(*rows.shape, seed=3))
        ahead, behind = (
            np.sin(fetch(out, **{name: Ragged(rows + way * step, lod)}) + 0.5).sum()
            for way in (1, -1)
        )
        derivative = fetch(grads[name]).ravel() @ step.numpy().ravel()
        assert derivative == pytest.approx((ahead - behind) / 2, rel=0.05, abs=5e-6), name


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
