"""Results that 1.8.5 gets wrong, each against a formula. `docs/differences.md` lists them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import paddle.fluid as fluid
from cases import Built, Case, many, ragged, sample
from gradient_checks import check_gradients
from paddle.fluid import layers
from running import run, start, store, stored
from test_tables import assert_same

pytestmark = pytest.mark.usefixtures("device")


def check(layer, inputs, out, **gradients):
    """The value, and each gradient against finite differences unless it is given."""
    case = Case("", layer=layer, inputs=inputs, outputs={"out": out}, **gradients)
    built = Built(case)
    assert_same(built.run(built.outputs), case.outputs)
    check_gradients(case)


def frozen(values):
    initializer = fluid.initializer.NumpyArrayInitializer(values)
    return fluid.ParamAttr(initializer=initializer, trainable=False)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def index(value):
    return layers.fill_constant([1], "int64", value)


@pytest.mark.parametrize("axes", [(1, 2, 3, 4), (0, 1, 2, 4), (2, 3, 4), (1, 3), (4,)])
@pytest.mark.parametrize("name", ["sum", "mean"])
def test_a_reduction_over_some_axes_of_five(name, axes):
    x, reduce = sample(2, 3, 2, 3, 2), getattr(layers, f"reduce_{name}")
    check(lambda x: reduce(x, list(axes)), {"x": x}, getattr(x, name)(axes))


def test_the_gradient_through_a_loop_that_overwrites_a_variable():
    def cubed(w):
        x, i = layers.assign(w * 0.0 + 1.0), index(0)
        going = layers.less_than(i, index(3))
        with layers.While(going).block():
            layers.assign(x * w, x)
            layers.less_than(layers.increment(i), index(3), cond=going)
        return x

    check(cubed, {"w": [2.0]}, [8.0], grads={"w": [12.0]})


def test_the_gradient_through_a_loop_that_overwrites_an_array_slot():
    def cubed(w):
        array, i = layers.array_write(w * 0.0 + 1.0, index(0)), index(0)
        going = layers.less_than(i, index(3))
        with layers.While(going).block():
            layers.array_write(layers.array_read(array, index(0)) * w, index(0), array)
            layers.less_than(layers.increment(i), index(3), cond=going)
        return layers.array_read(array, index(0))

    check(cubed, {"w": [2.0]}, [8.0], grads={"w": [12.0]})


def test_sequence_concat_keeps_every_row_of_two_levels():
    a, b = sample(4, 2), sample(5, 2)
    inputs = {"xs": many(ragged(a, [[2, 1], [1, 2, 1]]), ragged(b, [[2, 1], [2, 1, 2]]))}
    case = Case("", layer=lambda xs: layers.sequence_concat(xs), inputs=inputs, outputs={"out": []})
    built = Built(case)
    rows, lengths = built.run(built.outputs)["out"]
    assert_allclose(rows, np.vstack([a[:1], b[:2], a[1:3], b[2:3], a[3:], b[3:]]))
    assert lengths[-1] == [3, 3, 3]
    check_gradients(case)


def test_the_gradient_of_sequence_concat_after_an_empty_sequence():
    def weighted(a, b):
        return layers.sequence_concat([a, b]) * layers.assign(np.float32([[1], [2], [3], [4]]))

    inputs = {"a": ragged([[5.0], [6.0]], [0, 2]), "b": ragged([[7.0], [8.0]], [1, 1])}
    out = ragged([[7.0], [10.0], [18.0], [32.0]], [1, 3])
    check(weighted, inputs, out, grads={"a": [[2.0], [3.0]], "b": [[1.0], [4.0]]})


def test_the_input_gradient_of_layer_norm_with_a_frozen_scale():
    x, scale = sample(3, 4), sample(4, low=1, high=3)

    def normalized(x):
        return layers.layer_norm(x, shift=False, param_attr=frozen(scale.astype(x.dtype.numpy)))

    check(normalized, {"x": x}, standardized(x, 1) * scale)


def test_the_input_gradient_of_group_norm_without_a_scale():
    x = sample(2, 4, 2, 3)
    out = standardized(x.reshape(2, 2, -1), 2).reshape(x.shape)
    check(lambda x: layers.group_norm(x, 2, param_attr=False, bias_attr=False), {"x": x}, out)


def test_the_input_gradient_of_a_grouped_conv2d_transpose_with_channels_last():
    x, weight = sample(2, 2, 3, 4), sample(4, 3, 2, 2)
    # With a stride as large as the filter, each pixel fills a tile of its own.
    tiles = np.einsum(
        "nhwgc,gcoij->nhiwjgo", x.reshape(2, 2, 3, 2, 2), weight.reshape(2, 2, 3, 2, 2)
    )

    def enlarged(x):
        attr = frozen(weight.astype(x.dtype.numpy))
        options = {"stride": 2, "groups": 2, "data_format": "NHWC", "bias_attr": False}
        return layers.conv2d_transpose(x, 6, filter_size=2, param_attr=attr, **options)

    check(enlarged, {"x": x}, tiles.reshape(2, 4, 6, 6))


def test_scatter_gives_no_gradient_to_what_it_overwrites():
    inputs = {"input": [[1.0], [2.0], [3.0]], "index": [0, 0, 2], "updates": [[4.0], [5.0], [6.0]]}
    grads = {"input": [[0.0], [1.0], [0.0]], "updates": [[0.0], [1.0], [1.0]]}
    check(layers.scatter, inputs, [[5.0], [2.0], [6.0]], grads=grads)


@pytest.mark.parametrize("optimizer", [fluid.optimizer.SGD, fluid.optimizer.Adagrad])
def test_a_sparse_embedding_leaves_its_padding_row_alone(optimizer):
    ids = fluid.data("ids", [None, 1], "int64")
    rows = layers.embedding(ids, [3, 2], is_sparse=True, padding_idx=1, param_attr="table")
    optimizer(0.5).minimize(layers.reduce_sum(rows))
    start()
    store("table", np.ones((3, 2)))
    run(rows, ids=np.int64([[1], [2], [1]]))
    assert_allclose(stored("table"), [[1, 1], [1, 1], [0.5, 0.5]], rtol=1e-5)


def test_a_parameter_made_after_set_gradient_clip_leaves_the_others_clipped():
    early = layers.create_parameter([1], "float32", "early")
    fluid.clip.set_gradient_clip(fluid.clip.GradientClipByValue(1.0))
    late = layers.create_parameter([1], "float32", "late")
    fluid.optimizer.SGD(1.0).minimize(10.0 * (early + late))
    executor = start()
    store("early", [0])
    store("late", [0])
    executor.run()
    assert (stored("early"), stored("late")) == (-1, -10)


@pytest.mark.parametrize("frozen_first", [True, False])
def test_statistics_shared_by_a_frozen_and_a_training_batch_norm(frozen_first):
    x, rows = fluid.data("x", [None, 3]), sample(6, 3, low=1, high=4)
    x.stop_gradient = False
    shared = {"momentum": 0.5, "moving_mean_name": "mean", "moving_variance_name": "variance"}
    outs = {
        fixed: layers.batch_norm(x, use_global_stats=fixed, **shared)
        for fixed in (frozen_first, not frozen_first)
    }
    (grad,) = fluid.gradients(outs[True], x)
    start()
    fixed, trained, grad = run([outs[True], outs[False], grad], x=rows)
    moved = rows.mean(0) / 2, (1 + rows.var(0)) / 2
    mean, variance = (0, 1) if frozen_first else moved
    assert_allclose([stored("mean"), stored("variance")], moved, rtol=1e-5)
    assert_allclose(trained, standardized(rows, 0), atol=1e-5)
    assert_allclose(fixed, (rows - mean) / np.sqrt(variance + 1e-5), atol=1e-5)
    assert_allclose(grad, np.ones_like(rows) / np.sqrt(variance + 1e-5), rtol=1e-5)


def test_a_moving_average_is_the_same_when_applied_again():
    weight = layers.create_parameter([1], "float32", "weight")
    fluid.optimizer.SGD(1.0).minimize(weight * -1.0)
    average = fluid.optimizer.ExponentialMovingAverage(0.5)
    average.update()
    executor = start()
    store("weight", [0])
    # The weight is 1, 2 and then 3. The sums are divided by 1 - 0.5 ** steps.
    for expected in 0.5 / 0.5, 1.25 / 0.75, 2.125 / 0.875:
        executor.run()
        for _ in range(2):
            with average.apply(executor):
                assert_allclose(stored("weight"), [expected], rtol=1e-6)


@pytest.mark.parametrize("length", [1, 3, 8, 19, 64])
def test_halves_round_away_from_zero_at_any_length(length):
    x = np.resize(np.float32([0.5, -2.5, 1.5, 4.5, -0.5]), length)
    check(layers.round, {"x": x}, x + np.sign(x) / 2, zero_grad=True, grads={"x": 0 * x})


def test_an_average_over_a_window_wholly_in_the_padding_is_zero():
    def pooled(x):
        return layers.pool2d(x, 2, "avg", pool_stride=2, pool_padding=1, ceil_mode=True)

    check(pooled, {"x": [[[[3.0]]]]}, [[[[3.0, 0.0], [0.0, 0.0]]]])


def test_leaky_relu_with_a_slope_above_one_has_the_gradient_of_its_value():
    check(
        lambda x: layers.leaky_relu(x, 2.0),
        {"x": [-1.0, 1.0]},
        [-1.0, 2.0],
        grads={"x": [1.0, 2.0]},
    )


def test_soft_relu_has_no_gradient_past_its_threshold():
    out = np.log1p(np.exp(np.float32([-2, 0, 2])))
    check(
        lambda x: layers.soft_relu(x, 2.0),
        {"x": [-3.0, 0.0, 3.0]},
        out,
        grads={"x": [0.0, 0.5, 0.0]},
    )


def test_gradients_at_zero_are_finite_where_the_derivative_is():
    check(layers.reduce_prod, {"input": [0.0, 2.0, 3.0]}, [0.0], grads={"input": [6.0, 0.0, 0.0]})
    check(lambda x: layers.pow(x, 0.0), {"x": [0.0]}, [1.0], zero_grad=True)
    check(lambda x: layers.sqrt(layers.relu(x)), {"x": [-1.0, 1.0]}, [0.0, 1.0])
