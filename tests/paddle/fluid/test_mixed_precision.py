import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import layers
from paddle.fluid.contrib.mixed_precision import AutoMixedPrecisionLists, decorate
from running import run, start, store, stored

IMAGES = np.random.RandomState(0).randn(8, 2, 6, 6).astype("float32")


def train_classifier(wrap):
    main, startup = fluid.Program(), fluid.Program()
    startup.random_seed = 1
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        conv = layers.conv2d(fluid.data("x", [None, 2, 6, 6]), 4, 3, param_attr="filter")
        pooled = layers.pool2d(layers.batch_norm(conv, act="relu"), 2, "avg", 2)
        scores = layers.fc(pooled, 3, act="softmax")
        loss = layers.mean(layers.cross_entropy(scores, fluid.data("y", [None, 1], "int64")))
        wrap(fluid.optimizer.Momentum(0.1, 0.9)).minimize(loss)
        start()
        steps = [run([loss, pooled], x=IMAGES, y=np.arange(8)[:, None] % 3) for _ in range(5)]
    return [loss.item() for loss, _ in steps], steps[0][1].dtype, stored("filter")


@pytest.mark.parametrize("dynamic", [False, True])
def test_float16_training_follows_float32(dynamic):
    wanted, _, filters = train_classifier(lambda optimizer: optimizer)
    losses, dtype, weights = train_classifier(
        lambda optimizer: decorate(optimizer, None, 128.0, use_dynamic_loss_scaling=dynamic)
    )
    assert (dtype, weights.dtype) == ("float16", "float32")
    np.testing.assert_allclose(losses, wanted, rtol=1e-2)
    np.testing.assert_allclose(weights, filters, atol=5e-3)


def linear_loss():
    out = layers.fc(fluid.data("x", [None, 1]), 1, param_attr="w", bias_attr=False)
    return out, layers.mean(out)


def test_the_factor_follows_overflows_and_their_steps_change_no_weight():
    optimizer = decorate(fluid.optimizer.SGD(1.0), None, 4.0, 1, 1, 2.0, 0.1)
    optimizer.minimize(linear_loss()[1])
    start()
    store("w", [[0]])
    factors = [
        run(optimizer.get_loss_scaling(), x=np.full((1, 1), x, "float32")).item()
        for x in (1, 1, 6e4, 1, 6e4, 6e4, 1)
    ]
    assert factors == [4, 8, 8, 8, 8, 1, 1]
    assert stored("w").item() == -4


@pytest.mark.parametrize(
    "lists, dtype",
    [
        ({}, "float16"),
        ({"custom_black_list": ["mul"]}, "float32"),
        ({"custom_black_varnames": ["w"]}, "float32"),
    ],
)
def test_the_lists_choose_the_precision(lists, dtype):
    out, loss = linear_loss()
    decorate(fluid.optimizer.SGD(1.0), AutoMixedPrecisionLists(**lists)).minimize(loss)
    start()
    assert run(out, x=np.ones((1, 1), "float32")).dtype == dtype


def test_a_branch_reads_float32():
    out, _ = linear_loss()
    bias = layers.fill_constant([1, 1], "float32", 1)
    loss = layers.mean(layers.cond(layers.mean(bias) > 0, lambda: out + bias, lambda: bias))
    decorate(fluid.optimizer.SGD(1.0), init_loss_scaling=8.0).minimize(loss)
    start()
    store("w", [[3]])
    assert run(loss, x=np.full((1, 1), 2, "float32")) == 7
    assert stored("w") == 1


def test_a_type_cannot_be_in_both_lists():
    with pytest.raises(ValueError, match="both"):
        AutoMixedPrecisionLists(["mul"], ["mul"])


def test_an_overflow_on_one_place_holds_back_both():
    _, loss = linear_loss()
    decorate(fluid.optimizer.SGD(1.0), init_loss_scaling=4.0).minimize(loss)
    start()
    store("w", [[0]])
    program = fluid.CompiledProgram(fluid.default_main_program())
    program.with_data_parallel(loss.name, places=fluid.cpu_places(2))
    for x in [[1], [3]], [[1], [6e4]]:
        run(loss, program, x=np.float32(x))
        assert stored("w") == -2
