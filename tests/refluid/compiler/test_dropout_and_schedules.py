"""What training scripts put in the middle of a step: dropout, and a learning rate's schedule."""

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from refluid.ops.random import splitmix
from refluid.ops.random.dropout import dropout_factors
from refluid.runtime import settings
from running import assert_pass_changes_nothing, planned_types, run, sequences, start


def test_the_hash_is_splitmix64():
    first_draws = splitmix.mix(np.arange(1, 3, dtype=np.uint64) * np.uint64(splitmix.GAMMA))
    assert first_draws.tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@pytest.mark.parametrize("shape", [(0, 3), (1,), (7, 5), (300, 301)])
def test_native_factors_are_the_references(shape):
    inputs = torch.ones(shape), torch.tensor([2**63 - 5])
    attrs = {"stream": 3, "probability": 0.3, "kept": 1.25}
    assert dropout_factors(*inputs, **attrs).equal(dropout_factors.reference(*inputs, **attrs))


@pytest.mark.parametrize("disabled", [(), ["spell_out_dropouts"], ["make_command_buffers"]])
@pytest.mark.parametrize(("way", "kept"), [("upscale_in_train", 1.25), ("downgrade_in_infer", 1)])
def test_masks_are_independent_and_pass_their_gradients(way, kept, disabled):
    torch.manual_seed(0)
    x = fluid.data("x", [None, 200], lod_level=1)
    x.stop_gradient = False
    outs = [layers.dropout(x, 0.2, dropout_implementation=way) for _ in range(2)]
    (grad,) = fluid.gradients(layers.reduce_sum(outs[0] + 2 * outs[1]), x)
    assert "run_tape" not in planned_types([grad], ["x"])
    feed, masks = {"x": sequences(np.ones((200, 200), "f"), [50, 150])}, []
    for _ in range(2):
        with settings.changed(disabled_passes=frozenset(disabled)):
            found = fluid.Executor(fluid.CPUPlace()).run(
                None, feed, [*outs, grad], return_numpy=False
            )
        assert [each.lod() for each in found] == [[[0, 50, 200]]] * 3
        first, second, d_x = map(np.array, found)
        np.testing.assert_array_equal(d_x, first + 2 * second)
        assert set(np.unique(first)) == {0, kept}
        masks += [first.ravel() == 0, second.ravel() == 0]
    np.testing.assert_allclose(np.mean(masks, 1), 0.2, atol=0.01)
    neighbors = [np.roll(masks[0], shift) for shift in (1, 200)]
    np.testing.assert_allclose(np.corrcoef(masks + neighbors), np.eye(6), atol=0.025)


def network(rate, **dropout):
    hidden = layers.fc(fluid.data("x", [None, 3]), 40, act="tanh")
    loss = layers.mean(layers.fc(layers.dropout(hidden, 0.3, **dropout), 1, act="tanh"))
    fluid.optimizer.Momentum(rate := rate(), 0.9).minimize(loss)
    return [loss, rate]


SCHEDULES = {
    "piecewise": lambda: layers.piecewise_decay([1, 3], [0.3, 0.2, 0.1]),
    "warm-up": lambda: layers.linear_lr_warmup(layers.exponential_decay(0.3, 2, 0.5), 2, 0.1, 0.3),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("name", ["spell_out_dropouts", "hoist_schedules"])
def test_seeded_training_is_the_same_without_a_pass(name, schedule):
    fetches = network(SCHEDULES[schedule], seed=7)
    assert_pass_changes_nothing(name, fetches, {"x": sample(9, 3)}, steps=5)


def test_a_schedule_runs_before_the_network():
    fetches = network(SCHEDULES["piecewise"])
    types = planned_types(fetches, ["x"])
    assert "conditional_block" not in types[types.index("fc") :]
    start()
    rates = [run(fetches, x=sample(9, 3))[1].item() for _ in range(4)]
    np.testing.assert_allclose(rates, [0.3, 0.2, 0.2, 0.1])
