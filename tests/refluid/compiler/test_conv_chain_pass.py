import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from refluid.backends.cpu.images import Immediate
from refluid.backends.cpu.jit.recorder import Recording
from refluid.runtime import settings
from running import (
    PLACE,
    assert_pass_changes_nothing,
    planned_types,
    run,
    sequences,
    start,
    store,
)

X = sample(2, 8, 10, 12)
DRAWN = fluid.initializer.Uniform(-1, 1)


def images():
    return fluid.data("x", [None, 8, None, None])


def conv(x, channels, size=1, **options):
    return layers.conv2d(x, channels, size, padding=size // 2, bias_attr=DRAWN, **options)


def kinds(out, feeds=("x",)):
    return planned_types([out], feeds)


@pytest.mark.parametrize(
    "activate",
    [
        layers.relu,
        layers.relu6,
        layers.sigmoid,
        layers.tanh,
        layers.hard_swish,
        layers.hard_sigmoid,
        lambda x: layers.swish(x, 0.5),
        lambda x: layers.leaky_relu(x, -0.3),
        lambda x: layers.brelu(x, -1.0, 0.5),
        lambda x: layers.clip(x, -1.0, 0.5),
        lambda x: layers.prelu(x, "all", DRAWN),
        lambda x: layers.prelu(x, "channel", DRAWN),
        lambda x: x * layers.sigmoid(x),
        lambda x: layers.hard_sigmoid(x, 0.4, 0.3) * x,
        lambda x: layers.scale(x * layers.relu6(layers.scale(x, bias=3.0)), 1 / 6),
        lambda x: x * layers.scale(layers.relu6(layers.scale(x, bias=3.0)), 1 / 6),
    ],
)
def test_an_activation_joins_its_convolution(activate):
    x = images()
    out = x + activate(conv(x, 8, 3))
    assert kinds(out) == ["conv_chain"]
    assert_pass_changes_nothing("chain_convolutions", [out], {"x": X * 4})


def network():
    x = conv(images(), 16, 3, act="relu")
    y = conv(conv(conv(x, 48, act="relu6"), 48, 3, groups=48, act="relu6"), 16)
    x = layers.relu(x + y)
    y = conv(layers.pool2d(x, 2, "max", 2), 16, 3, act="relu")
    up = layers.conv2d_transpose(y, 16, filter_size=2, stride=2, bias_attr=DRAWN)
    up = layers.batch_norm(up, "relu", is_test=True, param_attr=DRAWN, bias_attr=DRAWN)
    x = conv(layers.resize_nearest(y, scale=2), 16, 3) + up
    return layers.pool2d(layers.resize_bilinear(x, scale=1.5), 3, "avg")


def test_a_network_is_one_launch_for_images_of_any_size(monkeypatch):
    out = network()
    assert kinds(out).count("conv_chain") == 5
    start()
    with monkeypatch.context() as patch:
        patch.delattr(Immediate, "launch")
        replays, replay = [], Recording.replay
        patch.setattr(Recording, "replay", lambda *given: replays.append(1) or replay(*given))
        run(out, x=X)
    assert len(replays) == 1
    for x in X, sample(1, 8, 30, 6), X[:0], X:
        with settings.changed(
            disabled_passes=frozenset(["chain_convolutions", "fold_batch_norms"])
        ):
            expected = run(out, x=x)
        with settings.changed(disabled_passes=frozenset(["make_command_buffers"])):
            np.testing.assert_allclose(run(out, x=x), expected, rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(run(out, x=x), expected, rtol=1e-4, atol=1e-4)


def test_a_gradient_passes_frozen_filters():
    x = images() * layers.create_parameter([1], "float32", name="gain")
    y = conv(conv(x, 8, act="swish"), 8, 3, groups=8, act="relu") + x
    loss = layers.mean(layers.square(y))
    fluid.optimizer.SGD(0.1).minimize(loss, parameter_list=["gain"])
    frozen = [f"conv2d_{index}.{kind}_0" for index in range(2) for kind in "wb"]
    assert_pass_changes_nothing("chain_convolutions", [loss], {"x": X}, zero_grad=frozen)


def test_a_bias_reshaped_to_broadcast_is_a_bias():
    bias = layers.reshape(layers.create_parameter([5], "float32"), [1, 5, 1, 1])
    out = layers.conv2d(images(), 5, 1, bias_attr=False) + bias
    out = layers.batch_norm(out, is_test=True, param_attr=DRAWN)
    assert kinds(out) == ["conv_chain"]
    assert_pass_changes_nothing("fold_batch_norms", [out], {"x": X})


def test_a_value_that_others_read_stays():
    wide = conv(images(), 8)
    out = layers.relu(conv(wide, 8, 3, groups=8) + wide)
    assert kinds(out) == ["conv_chain"] * 2
    assert_pass_changes_nothing("chain_convolutions", [out, wide], {"x": X})


@pytest.mark.parametrize("swap", [False, True])
def test_a_sum_has_the_lod_of_its_first_term(swap):
    x, y = (fluid.data(name, [None, 8, 10, 12], lod_level=1) for name in "xy")
    terms = conv(conv(x, 8), 8, 3, groups=8), y
    out = layers.elementwise_add(*terms[:: -1 if swap else 1])
    assert kinds(out, "xy") == ["conv_chain"]
    start()
    feed = {"x": sequences(X, [1, 1]), "y": sequences(X, [2])}
    (result,) = fluid.Executor(PLACE).run(feed=feed, fetch_list=[out], return_numpy=False)
    assert result.recursive_sequence_lengths() == [[2] if swap else [1, 1]]


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_batch_norm_before_a_convolution_joins_it(layout):
    x = fluid.data("x", [None, 8, 10, 12])
    x = layers.batch_norm(x, "relu", True, param_attr=DRAWN, bias_attr=DRAWN, data_layout=layout)
    out = conv(x, 5, data_format=layout)
    assert kinds(out) == ["conv_chain"]
    start()
    channels = 8 if layout == "NCHW" else 12
    store("batch_norm_0.w_1", sample(channels))
    store("batch_norm_0.w_2", sample(channels, low=0.1))
    with settings.changed(disabled_passes=frozenset(["chain_convolutions"])):
        expected = run(out, x=X)
    np.testing.assert_allclose(run(out, x=X), expected, rtol=1e-4, atol=1e-5)
