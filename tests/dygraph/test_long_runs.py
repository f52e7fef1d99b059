"""Memory over many steps, and what a failure leaves behind."""

import gc
import sys

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
from paddle.fluid import dygraph, layers
from refluid.errors import EnforceNotMet

IDS = np.int64([1, 3, 3])


@pytest.fixture
def net(eager):
    table = dygraph.Embedding([5, 4], is_sparse=True)
    return dygraph.Sequential(table, dygraph.Linear(4, 4, act="tanh"), dygraph.BatchNorm(4))


def loss_of(net):
    return layers.mean(layers.exp(net(dygraph.to_variable(IDS))))


def assert_flat(step, spare_blocks):
    """The collector is off meanwhile, since a tensor that waits for it still holds its memory."""

    def after(steps):
        for _ in range(steps):
            step()
        tensors = sum(type(each) is torch.Tensor for each in gc.get_objects())
        gc.collect()  # It also empties Python's free lists, whose blocks count as allocated.
        return tensors, sys.getallocatedblocks()

    after(20)
    gc.disable()
    try:
        (tensors, blocks), (later_tensors, later_blocks) = after(20), after(2000)
    finally:
        gc.enable()
    assert later_tensors == tensors > 0
    assert later_blocks - blocks < spare_blocks


def test_memory_is_flat_in_training(net):
    trainer = fluid.optimizer.Adam(
        layers.noam_decay(100, 10),
        parameter_list=net.parameters(),
        regularization=fluid.regularizer.L2Decay(0.01),
        grad_clip=fluid.clip.GradientClipByGlobalNorm(0.01),
    )

    def step():
        loss = loss_of(net)
        loss.backward()
        trainer.minimize(loss)
        net.clear_gradients()

    assert_flat(step, spare_blocks=1000)


@pytest.mark.parametrize("switch", ["train", "eval"])
def test_memory_is_flat_without_backward(net, switch):
    getattr(net, switch)()
    # Without a backward pass, up to 4,096 dead references to values on the tape wait for pruning.
    assert_flat(lambda: loss_of(net).numpy(), spare_blocks=5000)


def test_training_goes_on_after_failures_in_backward_and_minimize(net):
    class Failing(fluid.regularizer.WeightDecayRegularizer):
        def __call__(self, param, grad, block):
            raise KeyError("mine")

    weight = net[1].weight
    before, trainer = weight.numpy(), fluid.optimizer.SGD(0.5, net.parameters())
    loss = loss_of(net)
    loss.backward()
    gradient = weight.gradient()
    with pytest.raises(EnforceNotMet, match="freed"):
        (loss * 2).backward()
    net[2].bias.regularizer = Failing()
    with pytest.raises(KeyError, match="mine"):
        trainer.minimize(loss)
    assert (weight.numpy() == before).all() and (weight.gradient() == gradient).all()

    net[2].bias.regularizer = None
    loss = loss_of(net) * 2
    loss.backward()
    trainer.minimize(loss)
    np.testing.assert_allclose(weight.numpy(), before - gradient, rtol=1e-5, atol=1e-7)
    assert gradient.any()
