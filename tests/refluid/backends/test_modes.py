"""A run gives the same numbers whatever modes of torch its caller has switched on."""

from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
from paddle.fluid import layers


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
        assert torch.get_default_dtype() is dtype
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "mode",
    [
        lambda: torch.autocast("cpu"),
        torch.no_grad,
        torch.inference_mode,
        lambda: default_dtype(torch.float64),
        lambda: torch.device("meta"),
    ],
)
def test_training_is_the_same_inside_a_mode_and_goes_on_outside(mode, tmp_path):
    fluid.default_startup_program().random_seed = 1
    hidden = layers.dynamic_gru(layers.fc(fluid.data("x", [None, 4], lod_level=1), 6), 2)
    hidden = layers.dropout(layers.batch_norm(hidden), 0.3)
    loss = layers.mean(layers.square(layers.fc(layers.sequence_pool(hidden, "max"), 1)))
    fluid.optimizer.Adam(0.1).minimize(loss)
    executor, rows = fluid.Executor(fluid.CPUPlace()), np.sin(np.arange(20, dtype="float32"))

    def step():
        x = fluid.create_lod_tensor(rows.reshape(5, 4), [[2, 3]], fluid.CPUPlace())
        return executor.run(feed={"x": x}, fetch_list=[loss])[0].item()

    def losses(context):
        with torch.random.fork_rng(devices=[]), fluid.scope_guard(fluid.Scope()):
            torch.manual_seed(0)
            with context():
                executor.run(fluid.default_startup_program())
                first = step()
                fluid.io.save_persistables(executor, str(tmp_path))
                fluid.io.load_persistables(executor, str(tmp_path))
                second = step()
            return first, second, step()

    assert losses(mode) == losses(nullcontext)
