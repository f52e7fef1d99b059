"""A static training step of an image model gives what the tape does."""

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from refluid.backends.cpu.jit.recorder import Recording
from refluid.core.dispatch import reference_mode
from refluid.runtime import settings
from running import assert_pass_changes_nothing, planned_types, run, start

X = sample(4, 3, 18, 18)


@pytest.fixture(autouse=True)
def _same_weights_every_time():
    fluid.default_startup_program().random_seed = 1


@pytest.fixture
def replays(monkeypatch):
    """Whether each replay of a command buffer ran to its end."""
    ends, replay = [], Recording.replay
    monkeypatch.setattr(Recording, "replay", lambda *a: ends.append(replay(*a)) or ends[-1])
    return ends


def network(layout="NCHW"):
    def conv(x, size, stride=1, **options):
        return layers.conv2d(x, 16, size, stride, "SAME", data_format=layout, **options)

    def unit(x, size, stride=1, act=None, groups=1):
        x = conv(x, size, stride, groups=groups, bias_attr=False)
        return layers.batch_norm(x, act, data_layout=layout)

    x = fluid.data("x", [None, 3, 18, 18])
    x.stop_gradient = False
    y = conv(x if layout == "NCHW" else layers.transpose(x, [0, 2, 3, 1]), 5, act="relu6")
    y = layers.leaky_relu(conv(y, 3) + y, 0.1)
    y = layers.relu(unit(unit(y, 3, act="relu"), 3, groups=16) + y)
    y = unit(y, 1, 2) + unit(y, 3, 2, "relu6")
    y = layers.pool2d(conv(y, 1, act="relu"), 3, "max", 2, 1, data_format=layout)
    y = layers.pool2d(y, pool_type="avg", global_pooling=True, data_format=layout)
    return x, layers.mean(layers.square(y))


def assert_gradients_are_the_references(x, loss, /, **feed):
    grads = fluid.gradients(loss, [x, *fluid.default_main_program().all_parameters()])
    grads = [each for each in grads if each is not None]
    start()
    with reference_mode(), settings.changed(disabled_passes=frozenset(["use_image_vjps"])):
        expected = run(grads, **feed)
    for got, wanted in zip(run(grads, **feed), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=2e-6)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("disabled", [[], ["make_command_buffers"], ["expand_vjps"]])
def test_gradients_are_the_references(layout, disabled):
    with settings.changed(disabled_passes=frozenset(disabled)):
        assert_gradients_are_the_references(*network(layout), x=X)


@pytest.mark.parametrize("name", ["use_image_vjps", "fuse_gradient_sums"])
def test_training_is_the_same_without_a_pass(name):
    loss = network()[1]
    fluid.optimizer.Momentum(0.01, 0.9).minimize(loss)
    assert_pass_changes_nothing(name, [loss], {"x": X}, atol=5e-5)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_step_is_one_launch(layout, replays):
    loss = network(layout)[1]
    fluid.optimizer.Momentum(0.01, 0.9).minimize(loss)
    assert not {"run_tape", "unshare", "sum"}.intersection(planned_types([loss], ["x"]))
    start()
    replays.clear()
    run(loss, x=X)
    assert replays == [True]


def test_an_infinity_stops_the_replay_and_reaches_one_tap(replays):
    x = fluid.data("x", [None, 16, 18, 18])
    loss = layers.mean(layers.conv2d(x, 16, 3, param_attr="w", bias_attr=False))
    (grad,) = fluid.gradients(loss, fluid.default_main_program().all_parameters())
    start()
    images = sample(4, 16, 18, 18)
    images[0, 5, 0, 0] = np.inf
    got = run(grad, x=images)
    assert replays[-1] is False
    assert np.isposinf(got[:, 5, 0, 0]).all()
    assert (~np.isfinite(got)).sum() == 16


@pytest.mark.parametrize("shapes", [(4, 4, 1), (4, 1, 4), (1, 4, 4), (0, 0, 0)])
@pytest.mark.parametrize("normalized", [False, True])
def test_a_residual_that_broadcasts_and_an_empty_batch(shapes, normalized):
    x, other = (fluid.data(name, [None, 8, None, 1]) for name in ("x", "other"))
    x.stop_gradient = False
    y = layers.conv2d(x, 8, 1, bias_attr=False)
    y = layers.relu((layers.batch_norm(y) if normalized else y) + layers.conv2d(other, 8, 1))
    count, height, other_height = shapes
    feed = {"x": sample(count, 8, height or 2, 1), "other": sample(count, 8, other_height or 2, 1)}
    assert_gradients_are_the_references(x, layers.mean(layers.square(y)) * 0.1, **feed)


def test_one_value_for_each_channel_passes_its_gradient_through():
    x = fluid.data("x", [None, 8, 1, 1])
    x.stop_gradient = False
    loss = layers.reduce_sum(layers.batch_norm(layers.conv2d(x, 8, 1), "relu"))
    assert_gradients_are_the_references(x, loss, x=sample(1, 8, 1, 1))
