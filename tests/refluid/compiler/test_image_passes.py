import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from refluid.runtime import settings
from running import (
    PLACE,
    assert_pass_changes_nothing,
    planned,
    planned_types,
    run,
    sequences,
    start,
    store,
    stored,
)

PASSES = ["fold_batch_norms", "fuse_convolutions", "fuse_batch_norms", "put_channels_last"]
X = sample(8, 8, 18, 18)


@pytest.fixture(autouse=True)
def _same_weights_every_time():
    fluid.default_startup_program().random_seed = 1


def images():
    return fluid.data("x", [None, 8, 18, 18])


def unit(x, act=None, layout="NCHW", is_test=False, **options):
    options = {"num_filters": 8, "filter_size": 3, "padding": 1, **options}
    x = layers.conv2d(x, data_format=layout, **options)
    drawn = fluid.initializer.Uniform(0.5, 1.5)
    return layers.batch_norm(
        x, act, is_test, epsilon=1e-3, param_attr=drawn, bias_attr=drawn, data_layout=layout
    )


def network(layout="NCHW", is_test=False):
    x = images() if layout == "NCHW" else layers.transpose(images(), [0, 2, 3, 1])
    shared = {"layout": layout, "is_test": is_test}
    x = unit(x, "relu6", bias_attr=fluid.initializer.Uniform(), **shared)
    x = layers.elementwise_add(x, unit(x, bias_attr=False, groups=8, **shared), act="relu")
    shortcut = unit(x, filter_size=1, stride=2, padding=0, **shared)
    return layers.leaky_relu(unit(x, stride=2, padding="SAME", **shared) + shortcut, 0.1)


def computing_types(fetches, feeds):
    kinds = planned_types(fetches, feeds, without=["chain_convolutions"])
    return [kind for kind in kinds if kind != "to_channels_last"]


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("name", [*PASSES, "chain_convolutions", "pack_weights"])
def test_inference_is_the_same_without_a_pass(name, layout):
    out = network(layout, is_test=True)
    start()
    for index in range(4):
        store(f"batch_norm_{index}.w_1", sample(8, seed=index))
        store(f"batch_norm_{index}.w_2", sample(8, low=0.1, seed=index))
    with settings.changed(disabled_passes=frozenset([name])):
        expected = run(out, x=X)
    np.testing.assert_allclose(run(out, x=X), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("name", PASSES)
def test_training_is_the_same_without_a_pass(name, layout):
    loss = layers.mean(layers.square(network(layout)))
    fluid.optimizer.Momentum(0.01, 0.9).minimize(loss)
    # A batch norm takes out the bias before it.
    biases = [f"conv2d_{index}.b_0" for index in range(4)]
    assert_pass_changes_nothing(name, [loss], {"x": X}, atol=5e-5, zero_grad=biases)


def test_a_residual_fused_into_a_convolution_gets_its_gradient():
    shortcut = layers.conv2d(images(), 4, 1)
    out = layers.elementwise_add(layers.conv2d(shortcut, 4, 3, padding=1), shortcut, act="relu")
    loss = layers.mean(layers.square(out))
    assert computing_types([out], ["x"]) == ["fused_conv2d"] * 2
    fluid.optimizer.SGD(0.1).minimize(loss)
    assert_pass_changes_nothing("fuse_convolutions", [loss], {"x": X})


def test_inference_takes_a_node_for_each_convolution():
    out = network(is_test=True)
    assert computing_types([out], ["x"]) == ["fused_conv2d"] * 4
    graph = planned([out], ["x"])
    assert sorted(n.type for n in graph.prelude) == ["fold_into_filter"] * 4 + ["prepack"] * 4
    assert not graph.writes


def test_training_takes_one_more_for_each_batch_norm():
    kinds = computing_types([network()], ["x"])
    assert sorted(kinds) == ["fused_batch_norm"] * 4 + ["fused_conv2d"] * 4


def test_folded_filters_follow_the_training():
    out = unit(images())
    test_program = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.SGD(0.5).minimize(layers.mean(layers.square(out)))
    start()
    before = run(out, test_program, x=X)
    run(out, x=X)
    after = run(out, test_program, x=X)
    assert not np.allclose(after, before, atol=1e-2)
    with settings.changed(disabled_passes=frozenset(PASSES)):
        np.testing.assert_allclose(after, run(out, test_program, x=X), atol=1e-4)


def test_affine_channel_is_folded():
    scale, bias = (layers.create_parameter([4], "float32") for _ in range(2))
    out = layers.affine_channel(layers.conv2d(images(), 4, 3), scale, bias, act="relu")
    assert computing_types([out], ["x"]) == ["fused_conv2d"]
    assert_pass_changes_nothing("fold_batch_norms", [out], {"x": X})


def test_a_frozen_batch_norm_still_trains_its_scale():
    out = layers.batch_norm(layers.conv2d(images(), 4, 3), use_global_stats=True)
    loss = layers.mean(layers.square(out))
    fluid.optimizer.SGD(0.1).minimize(loss)
    assert_pass_changes_nothing("fold_batch_norms", [loss], {"x": X})
    assert (stored("batch_norm_0.w_0") < 1).all()
    assert (stored("batch_norm_0.w_2") == 1).all()


def test_a_fetched_value_is_not_fused_away():
    out = unit(images(), "relu", is_test=True)
    kinds = computing_types([out, "conv2d_0.tmp_1"], ["x"])
    assert kinds == ["fused_conv2d", "batch_norm", "relu"]


def test_other_axes_than_the_channels_are_not_folded_or_fused():
    x = layers.conv2d(images(), 18, 1, bias_attr=False)
    y = layers.conv2d(x + layers.create_parameter([18], "float32"), 18, 1)
    out = layers.batch_norm(y, is_test=True, data_layout="NHWC")
    assert computing_types([out], ["x"])[1::2] == ["elementwise_add", "batch_norm"]


def test_shared_statistics_move_once_for_each_use():
    x, names = images(), {"moving_mean_name": "mean", "moving_variance_name": "variance"}
    first = layers.batch_norm(x, **names)
    out = layers.relu(first + layers.batch_norm(x * 3 + 1, **names))
    assert_pass_changes_nothing("fuse_batch_norms", [out], {"x": X})


@pytest.mark.parametrize("swap", [False, True])
def test_a_fused_sum_has_the_lod_of_its_first_term(swap):
    x, y = (fluid.data(name, [None, 8, 18, 18], lod_level=1) for name in "xy")
    conv = layers.conv2d(x, 8, 1)
    out = layers.elementwise_add(*((y, conv) if swap else (conv, y)))
    assert computing_types([out], "xy") == ["fused_conv2d"]
    start()
    feed = {"x": sequences(X, [3, 5]), "y": sequences(X, [7, 1])}
    (result,) = fluid.Executor(PLACE).run(feed=feed, fetch_list=[out], return_numpy=False)
    assert result.recursive_sequence_lengths() == [[7, 1] if swap else [3, 5]]


@pytest.mark.parametrize("name", PASSES)
def test_a_gradient_penalty_is_the_same_without_a_pass(name):
    x = images()
    x.stop_gradient = False
    score = layers.conv2d(layers.leaky_relu(unit(x), 0.2), 1, 3)
    penalty = layers.mean(layers.square(fluid.gradients(score, x)[0]))
    fluid.optimizer.SGD(1e-3).minimize(penalty)
    biases = ["conv2d_0.b_0", "batch_norm_0.b_0", "conv2d_1.b_0"]
    assert_pass_changes_nothing(name, [penalty], {"x": X}, atol=5e-5, zero_grad=biases)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("before", [False, True])
def test_batch_norm_of_one_image_has_its_gradient_in_any_layout(frozen, before):
    """Either the image or its gradient is a view of tokens, as in a vision transformer."""

    def image(x, of_tokens):
        return layers.reshape(layers.transpose(x, [0, 2, 1]) if of_tokens else x, [1, 6, 2, 3])

    x, weights = fluid.data("x", [1, 6, 6]), fluid.data("weights", [1, 6, 6])
    x.stop_gradient = False
    y = layers.reshape(layers.batch_norm(image(x, before), use_global_stats=frozen), [1, 6, 6])
    (grad,) = fluid.gradients(y if before else layers.transpose(y, [0, 2, 1]), x, weights)
    start()
    values, seeds = sample(1, 6, 6), sample(1, 6, 6, seed=1)
    got = run(grad, x=values, weights=seeds)[0]
    rows, g = (values[0].T, seeds[0]) if before else (values[0], seeds[0].T)
    if not frozen:
        deviation = np.sqrt(rows.var(1, keepdims=True) + 1e-5)
        z = (rows - rows.mean(1, keepdims=True)) / deviation
        g = (g - g.mean(1, keepdims=True) - z * (g * z).mean(1, keepdims=True)) / deviation
    np.testing.assert_allclose(got.T if before else got, g, atol=1e-4)
