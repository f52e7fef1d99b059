"""A saved model keeps every operator that its results depend on."""

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import io, layers
from running import run, start

ONE = np.float32([[1]])


@pytest.fixture
def saved(tmp_path):
    def result(target, **feed):
        executor = start()
        io.save_inference_model(tmp_path, list(feed), [target], executor)
        program, _, (fetch,) = io.load_inference_model(tmp_path, executor)
        return run(fetch, program, **feed).item()

    return result


def number(value, dtype="float32", shape=(1, 1)):
    return layers.fill_constant(shape, dtype, value)


def double_three_times(x):
    step, steps = number(0, "int64", [1]), number(3, "int64", [1])
    going = layers.less_than(step, steps)
    with layers.While(going).block():
        layers.assign(x * 2, x)
        layers.less_than(layers.increment(step), steps, cond=going)


def set_in_a_branch(x):
    with layers.Switch() as switch, switch.case(number(0, shape=[1]) < 1):
        layers.assign(number(5), x)


def overwrite_after_a_read(x):
    layers.assign(x * 3 + 1, x)


UPDATES = [
    (double_three_times, 8),
    (set_in_a_branch, 5),
    (overwrite_after_a_read, 4),
    (layers.increment, 2),
]


@pytest.mark.parametrize("declare", [fluid.data, lambda name, shape: layers.data(name, [1])])
@pytest.mark.parametrize(
    ("update", "wanted"), [*UPDATES, (lambda x: layers.assign(number(5), x), 5)]
)
def test_an_update_of_an_input_stays(update, wanted, declare, saved):
    update(x := declare("x", [None, 1]))
    out = x + 10
    assert saved(out, x=ONE) == run(out, x=ONE).item() == wanted + 10


@pytest.mark.parametrize(("update", "wanted"), UPDATES)
def test_a_feed_replaces_only_the_operator_that_creates_it(update, wanted, saved):
    update(hidden := fluid.data("x", [None, 1]) * 100)
    assert saved(hidden + 10, **{hidden.name: ONE}) == wanted + 10


def test_a_feed_replaces_a_layer_that_ends_in_place(saved):
    hidden = layers.fc(fluid.data("x", [None, 1]), 1)
    hidden = layers.batch_norm(hidden, in_place=True, epsilon=3.0)
    assert saved(hidden + 10, **{hidden.name: ONE}) == 11


def test_an_operator_that_stays_for_another_output_does_not_overwrite_a_feed(saved):
    left, right = layers.split(fluid.data("x", [None, 2]), 2, 1)
    assert saved(left + right, **{"x": np.float32([[20, 300]]), left.name: ONE}) == 301


def test_every_write_to_an_array_stays(saved):
    x = fluid.data("x", [None, 1])
    array = layers.array_write(x * 2, number(0, "int64", [1]))
    layers.array_write(x * 3, number(1, "int64", [1]), array)
    first, second = (layers.array_read(array, number(i, "int64", [1])) for i in range(2))
    assert saved(first * 10 + second, x=ONE) == 23


def test_a_value_that_is_computed_among_the_updates_stays(saved):
    x = fluid.data("x", [None, 1])
    with fluid.default_main_program()._optimized_guard():
        doubled = x * 2
    assert saved(doubled, x=ONE) == 2


def test_a_pruned_run_keeps_a_loop_that_updates_its_input():
    double_three_times(x := fluid.data("x", [None, 1]))
    assert start().run(feed={"x": ONE}, fetch_list=[x + 1], use_prune=True)[0] == 9
