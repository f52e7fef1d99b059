"""Random chains of layers train the same with every pass as with none and the plain twins."""

import random

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from refluid import kernels
from refluid.compiler import PASS_NAMES
from refluid.runtime import settings
from running import run, sequences, start, store, stored

pytestmark = pytest.mark.usefixtures("device")

WIDTH = 12


def both_ways(recur):
    return layers.concat([recur(reverse) for reverse in (False, True)], axis=1)


def looped(x, y, draw):
    rnn = layers.DynamicRNN()
    with rnn.block():
        first, second, state = rnn.step_input(x), rnn.step_input(y), rnn.memory(shape=[WIDTH])
        new_state = layers.fc([layers.tanh(first), state], WIDTH, act="tanh")
        rnn.update_memory(state, new_state)
        inputs = draw.choice([[new_state], [new_state, second], [second]])
        rnn.output(layers.fc(inputs, WIDTH, act=draw.choice([None, "softmax", "sigmoid"])))
    return rnn()


def branched(x, y, draw):
    limit = layers.fill_constant([1], "float32", draw.choice([-100, 100]))
    return layers.cond(layers.mean(x) < limit, lambda: layers.fc(x, WIDTH), lambda: x * y)


def stopped(x, y, draw):
    constant = layers.tanh(x)
    constant.stop_gradient = True
    return y * constant


def pooled(x, y, draw):
    convolved = layers.sequence_conv(x, WIDTH, draw.randint(1, 4), act=draw.choice([None, "tanh"]))
    summary = layers.sequence_pool(convolved, draw.choice(["max", "sum", "last"]))
    return y + layers.sequence_expand_as(summary, y)


# Each takes two earlier results, and gives sequences of the same lengths and width.
LINKS = [
    lambda x, y, draw: layers.fc(x, WIDTH, act=draw.choice([None, "relu", "tanh", "sigmoid"])),
    lambda x, y, draw: layers.fc([x, y], WIDTH, bias_attr=draw.choice([None, False])),
    lambda x, y, draw: layers.fc(x, WIDTH, param_attr="shared", act="tanh"),
    lambda x, y, draw: layers.fc(x, WIDTH, param_attr=fluid.ParamAttr(trainable=False)),
    lambda x, y, draw: x + y,
    lambda x, y, draw: layers.assign(x) * 1.0,
    lambda x, y, draw: layers.softmax(x),
    lambda x, y, draw: both_ways(
        lambda back: layers.dynamic_gru(layers.fc(x, 18), 6, is_reverse=back)
    ),
    lambda x, y, draw: both_ways(
        lambda back: layers.dynamic_lstm(layers.fc(y if back else x, 24), 24, is_reverse=back)[0]
    ),
    looped,
    branched,
    stopped,
    pooled,
]


@pytest.mark.parametrize("seed", range(40))
def test_passes_and_kernels_change_no_result(seed):
    draw = random.Random(seed)
    ids = fluid.data("ids", [None, 1], "int64", lod_level=1)
    results = [layers.embedding(ids, [WIDTH, WIDTH], is_sparse=draw.random() < 0.5)]
    for _ in range(draw.randint(2, 7)):
        results.append(draw.choice(LINKS)(results[-1], draw.choice(results), draw))
    loss = layers.mean(layers.cross_entropy(layers.fc(results[-1], WIDTH, act="softmax"), ids))
    test = fluid.default_main_program().clone(for_test=True)
    decay = draw.choice([None, fluid.regularizer.L2Decay(0.1)])
    fluid.optimizer.Momentum(0.1, 0.9, regularization=decay).minimize(loss)
    fetches = [loss.name, draw.choice(results).name]
    lengths = [draw.choice([0, 1, 1, 2, 7]) for _ in range(4)] + [3]
    feed = sequences(np.int64(sample(sum(lengths), 1, low=0, high=WIDTH, seed=seed)), lengths)

    def trained():
        start()
        parameters = fluid.default_main_program().all_parameters()
        for number, parameter in enumerate(parameters):
            store(parameter.name, sample(*parameter.shape, seed=number) / 3)
        fetched = [run(fetches, program, ids=feed) for program in (test, None, None, test)]
        return [
            *(value for each in fetched for value in each),
            *(stored(p.name) for p in parameters),
        ]

    tuned = trained()
    with kernels.plain_twins(), settings.changed(disabled_passes=PASS_NAMES):
        for got, expected in zip(tuned, trained(), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-4)
