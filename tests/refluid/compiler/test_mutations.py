"""State that is written in mid-step, and steps that fail after an update."""

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import layers
from refluid.errors import EnforceNotMet
from running import assert_pass_changes_nothing, planned_types, run, start, store, stored

ONE = np.ones((1, 1), "float32")


def weight(name, values, trainable=True):
    values = np.float32(values)
    first = fluid.initializer.NumpyArrayInitializer(values)
    attr = fluid.ParamAttr(name, first, trainable=trainable)
    return layers.create_parameter(list(values.shape), "float32", attr=attr)


def state():
    variables = fluid.default_main_program().list_vars()
    return {var.name: stored(var.name).tolist() for var in variables if var.persistable}


def always(function):
    layers.cond(layers.fill_constant([1], "bool", True), function)


@pytest.mark.parametrize("within", [lambda function: function(), always])
@pytest.mark.parametrize(("stop", "expected"), [(True, [0.9, 0.1]), (False, [1.0, 0.1])])
def test_a_weight_clipped_at_the_start_of_a_step_trains(within, stop, expected):
    w = weight("w", [2, 0.2])

    def clip():
        clipped = layers.clip(w, -1, 1)
        clipped.stop_gradient = stop
        layers.assign(clipped, w)

    within(clip)
    fluid.optimizer.SGD(0.1).minimize(layers.reduce_sum(w))
    start().run()
    np.testing.assert_allclose(stored("w"), expected, rtol=1e-6)


def test_each_of_three_optimizers_sees_the_updates_before_it():
    x, losses = fluid.data("x", [None, 1]), []
    generator, critic = weight("generator", [[1]]), weight("critic", [[1]])
    for frozen in ["generator", "generator", "critic"]:
        losses.append(layers.mean(layers.square(layers.mul(layers.mul(x, generator), critic))))
        fluid.optimizer.SGD(0.1).minimize(losses[-1], no_grad_set={frozen})
    start()
    np.testing.assert_allclose(np.ravel(run(losses, x=ONE)), [1, 0.8**2, 0.64**2], rtol=1e-5)
    np.testing.assert_allclose(stored("generator"), 1 - 0.2 * 0.64**2, rtol=1e-5)


def test_a_weight_that_a_function_sets_is_read_after_it_and_not_before():
    x, w = fluid.data("x", [None, 1]), weight("w", [[1]], trainable=False)
    before, old = layers.mul(x, w), layers.assign(w)
    layers.py_func(lambda: store("w", stored("w") * 5), [], None)
    fetches = [before, old * 1.0, layers.mul(x, w)]
    start()
    assert np.ravel(run(fetches, x=ONE)).tolist() == [1, 1, 5]
    assert np.ravel(run(fetches, x=ONE)).tolist() == [5, 5, 25]


def test_a_function_in_a_loop_sees_and_sets_what_the_step_has_written():
    total, seen = layers.create_global_var([1], 0, "float32", True, name="total"), []

    def double():
        seen.append(stored("total").item())
        store("total", stored("total") * 2)

    def body(step):
        layers.py_func(double, [], None)
        return step + 1

    layers.increment(total)
    layers.while_loop(lambda step: step < 3, body, [layers.zeros([1], "int64")])
    layers.increment(total)
    start().run()
    assert (seen, stored("total").item()) == ([1, 2, 4], 9)


def test_a_function_cannot_reshape_a_weight_that_the_step_goes_on_to_read():
    w = weight("w", [1])
    layers.py_func(lambda: store("w", [1, 2]), [], None)
    doubled = w * 2
    start()
    with pytest.raises(EnforceNotMet, match=r"'w' can only be set to another float32\[1\]"):
        run(doubled)


def test_a_function_that_raises_undoes_the_step():
    counter = layers.autoincreased_step_counter()
    fluid.optimizer.Adam(0.1).minimize(layers.mean(weight("w", [1, 2])))
    layers.py_func(lambda _: 1 / 0, counter, None)
    executor = start()
    before = state()
    with pytest.raises(ZeroDivisionError):
        executor.run()
    assert state() == before


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "optimizer", [fluid.optimizer.SGD, fluid.optimizer.Adagrad, fluid.optimizer.Adam]
)
def test_a_step_that_fails_after_its_first_optimizer_changes_nothing(optimizer, sparse):
    first, second = (fluid.data(name, [None, 1], "int64") for name in ("first", "second"))
    for ids in first, second:
        rows = layers.embedding(ids, [4, 1], is_sparse=sparse, param_attr="table")
        optimizer(0.1).minimize(layers.mean(rows))
    start()
    before = state()
    with pytest.raises(EnforceNotMet, match="the id 9"):
        run([], first=np.array([[1], [1], [3]]), second=np.array([[9]]))
    assert state() == before
    run([], first=np.array([[1]]), second=np.array([[2]]))
    assert state() != before


def test_a_metric_built_after_the_optimizer_costs_no_copy_of_the_weights():
    x, label = fluid.data("x", [None, 1]), fluid.data("label", [None, 1], "int64")
    chances = layers.fc(x, 3, act="softmax")
    rate = layers.piecewise_decay([5], [0.1, 0.01])
    fluid.optimizer.Adamax(rate).minimize(layers.mean(layers.cross_entropy(chances, label)))
    fluid.optimizer.ExponentialMovingAverage(0.9).update()
    accuracy = layers.accuracy(chances, label)
    assert "save_for_rollback" not in planned_types([accuracy], ["x", "label"])


def test_check_nan_inf_undoes_an_update_that_overflows():
    x = fluid.data("x", [None, 1])
    fluid.optimizer.SGD(1e30).minimize(layers.mean(layers.fc(x, 1)))
    start()
    before = state()
    fluid.set_flags({"FLAGS_check_nan_inf": True})
    try:
        with pytest.raises(EnforceNotMet, match=r"operator sgd: 'fc_0\.w_0' holds Inf"):
            run([], x=ONE * 1e30)
    finally:
        fluid.set_flags({"FLAGS_check_nan_inf": False})
    assert state() == before


def test_the_counts_of_a_metric_do_not_keep_a_step_on_the_tape():
    label = fluid.data("label", [None, 1], "int64")
    probs = layers.fc(fluid.data("x", [None, 3]), 2, act="softmax")
    fetches = [layers.mean(layers.cross_entropy(probs, label)), layers.auc(probs, label)[0]]
    fluid.optimizer.SGD(0.1).minimize(fetches[0])
    feed = {"x": np.eye(3, dtype="float32"), "label": np.array([[0], [1], [1]])}
    assert "run_tape" not in planned_types(fetches, feed)
    assert_pass_changes_nothing("expand_vjps", fetches, feed)
