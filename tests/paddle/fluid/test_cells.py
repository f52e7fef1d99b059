import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from refluid.errors import EnforceNotMet, Unsupported
from running import run, start

pytestmark = pytest.mark.usefixtures("device")


class Summing(layers.RNNCell):
    state_shape = {"total": [2], "rest": ([-1, 1], [3])}  # noqa: RUF012

    def call(self, inputs, states, factor):
        states["total"] = states["total"] + factor * inputs
        return states["total"], states


def test_a_cell_may_have_nested_states_and_arguments():
    x = sample(2, 3, 2)
    outputs, states = layers.rnn(Summing(), fluid.data("x", [None, None, 2]), factor=2.0)
    totals, rest = run([outputs, states["rest"][1]], x=x)
    np.testing.assert_allclose(totals, 2 * x.cumsum(axis=1), rtol=1e-5)
    assert rest.tolist() == [[0] * 3] * 2


def test_a_cell_makes_its_parameters_once():
    cell, x = layers.GRUCell(2), fluid.data("x", [None, 3, 2])
    layers.rnn(cell, x)
    layers.rnn(cell, x, is_reverse=True)
    assert [each.name for each in fluid.default_main_program().all_parameters()] == [
        f"GRUCell/BasicGRUUnit_0.{suffix}" for suffix in ("w_0", "w_1", "b_0", "b_1")
    ]


def test_an_lstm_cell_warns_of_activations_that_it_does_not_use():
    with pytest.warns(UserWarning, match="no effect"):
        layers.LSTMCell(2, activation=layers.relu)


def stacked_lstm(state_shape=(2, 1, 2), **options):
    state = layers.zeros(state_shape, "float32")
    return layers.lstm(fluid.data("x", [3, 1, 2]), state, state, 3, 2, 2, **options)[0]


def test_a_stacked_lstm_trains_and_is_saved(tmp_path):
    loss = layers.reduce_mean(layers.square(stacked_lstm() - 0.5))
    fluid.optimizer.SGD(0.5).minimize(loss)
    executor, x = start(), sample(3, 1, 2)
    losses = [run(loss, x=x) for _ in range(10)]
    assert losses[-1] < losses[0]
    fluid.io.save_persistables(executor, str(tmp_path))
    fluid.io.save_inference_model(str(tmp_path / "model"), ["x"], [loss], executor)
    expected = run(loss, x=x)
    fluid.io.load_persistables(executor, str(tmp_path))
    program, _, (fetch,) = fluid.io.load_inference_model(str(tmp_path / "model"), executor)
    np.testing.assert_allclose(run(fetch, program, x=x), expected, rtol=1e-5)


def test_a_stacked_lstm_refuses_states_for_another_depth():
    with pytest.raises(EnforceNotMet, match=r"must have the shape \[2, 1, 2\]"):
        stacked_lstm((1, 1, 2))


def test_a_stacked_lstm_refuses_a_dropout_seed():
    out = stacked_lstm(dropout_prob=0.5, seed=1)
    start()
    with pytest.raises(Unsupported, match="seed"):
        run(out, x=sample(3, 1, 2))
