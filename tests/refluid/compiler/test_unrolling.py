import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from running import assert_pass_changes_nothing, planned_types, sequences, start

WIDTH = 16


def recurrence(x, first, width=WIDTH, inside=layers.assign):
    """Its second memory lags a step behind the first."""
    rnn = layers.StaticRNN()
    with rnn.step():
        hidden, older = rnn.memory(init=first), rnn.memory(init=first)
        gate, value = layers.split(layers.fc([rnn.step_input(x), older], 2 * width), 2, 1)
        new = hidden + layers.sigmoid(gate) * inside(layers.tanh(value))
        rnn.update_memory(hidden, new)
        rnn.update_memory(older, hidden)
        rnn.output(new, older)
    return rnn()


def stopped(x):
    x.stop_gradient = True
    return x


@pytest.mark.parametrize("inside", [layers.assign, layers.sin, stopped])
@pytest.mark.parametrize("reverse", [False, True])
def test_training_is_the_same(reverse, inside):
    x, first = fluid.data("x", [9, None, 5]), fluid.data("first", [None, 3])
    outs = recurrence(layers.fc(x, 4, 2), layers.fc(first, WIDTH), inside=inside)
    ops = fluid.default_main_program().global_block().ops
    next(op for op in ops if op.type == "recurrent")._set_attr("reverse", reverse)
    loss = layers.mean(outs[0] * outs[1])
    fluid.optimizer.SGD(0.1).minimize(loss)
    feed = {"x": sample(9, 3, 5), "first": sample(3, 3)}
    assert "while" not in planned_types([loss], feed)
    assert_pass_changes_nothing("unroll_loops", [loss, *outs], feed)


def test_the_results_have_no_lod():
    first = fluid.data("first", [None, WIDTH], lod_level=1)
    out = recurrence(fluid.data("x", [9, 3, 5]), first)[0]
    feed = {"x": sample(9, 3, 5), "first": sequences(sample(3, WIDTH), [1, 2])}
    assert "while" not in planned_types([out], feed)
    assert start().run(feed=feed, fetch_list=[out], return_numpy=False)[0].lod() == []


@pytest.mark.parametrize(("steps", "width"), [(None, 16), (3, 16), (1000, 16), (9, 4), (9, 200)])
def test_other_loops_stay(steps, width):
    out = recurrence(fluid.data("x", [steps, 3, 5]), layers.zeros([3, width], "float32"), width)[0]
    assert "while" in planned_types([out], ["x"])
