import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from running import assert_pass_changes_nothing, planned, sequences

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
    assert (ahead.count("pack_weight"), ahead.count("pack_gru_unit_weight")) == (2, 1)
    feed = {"ids": sequences(np.int64(sample(7, 1, low=0, high=5)), [2, 0, 4, 1])}
    assert_pass_changes_nothing("share_loop_weights", [loss], feed)
