import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from running import (
    assert_pass_changes_nothing,
    planned,
    planned_types,
    run,
    sequences,
    start,
    store,
    stored,
)

pytestmark = pytest.mark.usefixtures("device")


def decoder(read_out):
    """A recurrence over embedded ids, whose step ends with `read_out(state, word, label)`."""
    ids = fluid.data("ids", [None, 1], "int64", lod_level=1)
    rnn = layers.DynamicRNN()
    with rnn.block():
        label = rnn.step_input(ids)
        word = layers.fc(layers.embedding(label, [5, 3]), 4, act="relu")
        state = rnn.memory(shape=[4])
        new_state = layers.fc([word, state], 4, act="tanh")
        rnn.update_memory(state, new_state)
        rnn.output(read_out(new_state, word, label))
    return rnn()


def types_in_the_loop(fetches):
    (loop,) = (node for node in planned(fetches, ["ids"]).nodes if node.body)
    return [node.type for node in loop.body.nodes]


def check(out, lengths):
    loss = layers.reduce_sum(out * out)
    fluid.optimizer.SGD(0.1).minimize(loss)
    ids = np.int64(sample(sum(lengths), 1, low=0, high=5))
    feed, zero_grad = {"ids": sequences(ids, lengths)}, () if any(lengths) else True
    assert_pass_changes_nothing("hoist_from_loops", [out, loss], feed, zero_grad=zero_grad)


@pytest.mark.parametrize("lengths", [[2, 0, 4, 1], [0, 0]])
@pytest.mark.parametrize(
    "read_out",
    [
        lambda state, word, label: layers.fc(state, 5, act="softmax"),
        lambda state, word, label: layers.fc([state, word], 5, act="sigmoid"),
        lambda state, word, label: layers.cross_entropy(layers.fc(state, 5, act="softmax"), label),
    ],
)
def test_only_the_product_with_the_memory_stays_in_the_loop(read_out, lengths):
    out = decoder(read_out)
    inside = types_in_the_loop([out])
    assert inside.count("fc") == 1
    assert not {"lookup_table", "softmax", "sigmoid"}.intersection(inside)
    check(out, lengths)


def test_a_softmax_across_the_rows_of_a_step_stays():
    out = decoder(lambda state, word, label: layers.softmax(state, axis=0))
    assert "softmax" in types_in_the_loop([out])
    check(out, [2, 3, 1])


def test_a_weight_that_each_step_uses_is_packed_once_and_gets_one_gradient():
    size = 180
    ids = fluid.data("ids", [None, 1], "int64", lod_level=1)
    rnn = layers.DynamicRNN()
    with rnn.block():
        word = layers.embedding(rnn.step_input(ids), [5, size])
        state = rnn.memory(shape=[size])
        gates = layers.fc([word, layers.fc(state, size, act="tanh")], 3 * size)
        new_state, _, _ = layers.gru_unit(gates, state, 3 * size)
        rnn.update_memory(state, new_state)
        rnn.output(new_state)
    loss = layers.reduce_sum(rnn() * rnn())
    fluid.optimizer.SGD(0.1).minimize(loss)
    ahead = [node.type for node in planned([loss], ["ids"]).nodes]
    assert ahead.count("prepack") == 3
    feed = {"ids": sequences(np.int64(sample(7, 1, low=0, high=5)), [2, 0, 4, 1])}
    assert_pass_changes_nothing("share_loop_weights", [loss], feed)


def test_a_softmax_across_the_rows_of_a_step_stays_in_the_loop():
    x = fluid.data("x", [None, 2], lod_level=1)
    rnn = layers.DynamicRNN()
    with rnn.block():
        rnn.output(layers.softmax(rnn.step_input(x), axis=-2))
    powers = np.exp(sample(2, 2, 2))
    found = run(rnn(), x=sequences(sample(2, 2, 2).reshape(4, 2), [2, 2]))
    np.testing.assert_allclose(found, (powers / powers.sum(0)).reshape(4, 2), rtol=1e-5)


def test_rows_past_the_first_inputs_lengths_reach_no_weight():
    steps, x = (fluid.data(name, [None, 1], lod_level=1) for name in ("steps", "x"))
    rnn = layers.DynamicRNN()
    with rnn.block():
        rnn.step_input(steps)
        rnn.output(layers.fc(rnn.step_input(x), 1, param_attr="w", bias_attr=False))
    fluid.backward.append_backward(layers.reduce_sum(rnn()))
    start()
    rows = np.float32([[1], [2], [4], [np.nan]])
    assert run("w@GRAD", steps=sequences(rows[:3], [2, 1]), x=sequences(rows, [2, 2])) == 7


def test_steps_that_a_loop_never_takes_are_not_looked_up():
    ids = fluid.data("ids", [None, 1], "int64", lod_level=1)
    steps = layers.lod_tensor_to_array(ids, layers.lod_rank_table(ids))

    def add(step, total):
        rows = layers.embedding(layers.array_read(steps, step), [2, 1], param_attr="w")
        return step + 1, total + layers.reduce_sum(rows)

    first = [layers.zeros([1], "int64"), layers.zeros([1], "float32")]
    _, total = layers.while_loop(lambda step, _: step < 2, add, first)
    store("w", [[1], [10]])
    assert run(total, ids=sequences([[0], [1], [-1]], [3])) == 11


def test_labels_without_a_lod_stay_with_their_nested_scores():
    x = fluid.data("x", [None, 3], lod_level=2)
    rnn = layers.DynamicRNN()
    with rnn.block():
        scores = rnn.step_input(x)
        labels = layers.unsqueeze(layers.argmax(scores, 1), 1)
        rnn.output(layers.cross_entropy(scores, labels))
    rows = sample(6, 3, low=0.1)
    found = run(rnn(), x=sequences(rows, [2, 1], [1, 3, 2]))
    np.testing.assert_allclose(found[:, 0], -np.log(rows.max(1)), rtol=1e-5)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_table_in_a_static_rnn_gets_the_gradient_of_every_step(sparse):
    ids = fluid.data("ids", [3, 2, 1], "int64")
    rnn = layers.StaticRNN()
    with rnn.step():
        rnn.output(layers.embedding(rnn.step_input(ids), [4, 1], sparse, False, 2, "w"))
    fluid.optimizer.SGD(1.0).minimize(layers.reduce_sum(rnn()))
    assert "prepack" in planned_types([], ["ids"])
    start()
    store("w", np.zeros((4, 1)))
    run([], ids=np.int64([0, 3, 3, 2, 3, 0]).reshape(3, 2, 1))
    assert stored("w").ravel().tolist() == [-2, 0, 0, -3]
