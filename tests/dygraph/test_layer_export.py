"""Layers as traces and as torch modules, and saved models as layers."""

import copy

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
import refluid
from paddle.fluid import dygraph, layers
from paddle.fluid.dygraph import TracedLayer, to_variable
from paddle.fluid.dygraph.static_runner import StaticModelRunner
from refluid.errors import Unsupported

X = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")
IDS = np.int64([0, 3, 1, 1, 2])


class Net(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.fc, self.norm = dygraph.Linear(3, 2), dygraph.BatchNorm(2, act="tanh")
        self.table = dygraph.Embedding([4, 2], is_sparse=True)

    def forward(self, x, ids):
        y = self.norm(self.fc(x)) + self.table(ids)
        y = y[::-1] + y[-1] + y[:, :1] + layers.reduce_sum(y[1:]) + 2 / (y * y + 1).detach()
        return y * to_variable(np.float32([1, 2]))


def test_a_trace_takes_other_batch_sizes(eager):
    net = Net()
    net.eval()
    _, traced = TracedLayer.trace(net, [to_variable(X[:2]), to_variable(IDS[:2])])
    (strided,) = (op for op in traced.program.global_block().ops if op.type == "strided_slice")
    assert strided.attr("infer_flags") == [1]
    net.fc.bias.set_value(np.float32([1, -1]))
    wanted = net(to_variable(X), to_variable(IDS)).numpy()
    np.testing.assert_allclose(traced([X, IDS])[0], wanted, rtol=1e-5)


def test_saving_refuses_to_leave_out_a_needed_feed(eager, tmp_path):
    _, traced = TracedLayer.trace(Net(), [to_variable(X), to_variable(IDS)])
    with pytest.raises(ValueError, match="feed_1"):
        traced.save_inference_model(tmp_path, feed=[0])


def test_a_saved_model_trains_like_its_layer(eager, tmp_path):
    net, inputs = Net(), [to_variable(X), to_variable(IDS)]
    TracedLayer.trace(net, inputs)[1].save_inference_model(tmp_path)
    runner = StaticModelRunner(tmp_path)
    wanted, found = net(*inputs), runner(X, IDS)
    np.testing.assert_allclose(found.numpy(), wanted.numpy(), rtol=1e-5)
    layers.mean(wanted + found).backward()
    loaded = runner.state_dict()
    mean, weight = (loaded[f"{each.name}@LOADED"] for each in (net.norm._mean, net.fc.weight))
    np.testing.assert_allclose(mean.numpy(), net.norm._mean.numpy(), rtol=1e-5)
    assert weight.gradient().any()


def test_a_module_has_the_layers_keys_values_and_gradients():
    with dygraph.guard(fluid.CPUPlace()):
        net = Net()
        wanted = net(to_variable(X), to_variable(IDS))
        wanted.backward()
        net.eval()
        evaluated = net(to_variable(X), to_variable(IDS)).numpy()
    module, inputs = refluid.to_torch(net), (torch.tensor(X), torch.tensor(IDS))
    assert list(module.state_dict()) == list(net.state_dict())
    output = module(*inputs)
    assert output.requires_grad
    np.testing.assert_allclose(output.detach(), evaluated, rtol=1e-5)
    output = module.train()(*inputs)
    output.sum().backward()
    np.testing.assert_allclose(output.detach(), wanted.numpy(), rtol=1e-5)
    np.testing.assert_allclose(module.fc.weight.grad, net.fc.weight.gradient(), rtol=1e-4)
    before = net.table.weight.numpy()
    torch.optim.Adam(module.parameters()).step()
    assert (net.table.weight.numpy() != before).all()
    assert not (net.training or fluid.in_dygraph_mode())


class Dropping(dygraph.Layer):
    def forward(self, x):
        return layers.dropout(x, 0.5)


def test_a_module_follows_its_own_mode_and_leaves_the_switch(eager):
    module, x = refluid.to_torch(Dropping()), torch.ones(200, 1, requires_grad=True)
    assert set(module(x).flatten().tolist()) == {0, 1}
    module.eval()(x).sum().backward()
    assert set(x.grad.flatten().tolist()) == {0.5}
    assert fluid.framework._dygraph_tracer()._train_mode


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_module_is_right_or_refuses_under_torchs_tools(eager):
    module, inputs = refluid.to_torch(Net()), (torch.tensor(X), torch.tensor(IDS))

    def loss(parameters):
        return torch.func.functional_call(module, parameters, inputs).sum()

    with pytest.raises(Unsupported, match="eval"):
        torch.func.grad(loss)(dict(module.named_parameters()))
    wanted = module.eval()(*inputs)
    wanted.sum().backward()
    found = torch.func.grad(loss)(dict(module.named_parameters()))
    torch.testing.assert_close(found["fc.weight"], module.fc.weight.grad)
    torch.testing.assert_close(copy.deepcopy(module)(*inputs), wanted)
    with torch.autocast("cpu"):
        torch.testing.assert_close(module(*inputs), wanted)
    with torch.inference_mode():
        torch.testing.assert_close(module(*inputs), wanted)
    assert module.double()(inputs[0].double(), inputs[1]).dtype == torch.float64
    with pytest.raises(Unsupported, match="trace"):
        torch.jit.trace(module, inputs)
