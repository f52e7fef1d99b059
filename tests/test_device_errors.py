"""A bad index on a device, which the host knows of at once only if it was fed."""

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
import simulated_gpu
from cluster.job_script import state
from paddle.fluid import layers
from refluid.core.transfers import level_array
from refluid.ir import Level

OPTIMIZERS = {
    "Adam": lambda rate: fluid.optimizer.Adam(rate),
    "lazy Adam": lambda rate: fluid.optimizer.Adam(rate, lazy_mode=True),
    "Adagrad": fluid.optimizer.Adagrad,
    "RMSProp": fluid.optimizer.RMSProp,
}


def classifier(optimizer, computed):
    ids, labels = (fluid.data(name, [None, 1], "int64") for name in ("ids", "labels"))
    if computed:
        ids, labels = ids + 0 * labels, labels + 0 * ids
    tables = [layers.embedding(ids, [9, 4], is_sparse=is_sparse) for is_sparse in (True, False)]
    hidden = layers.batch_norm(layers.concat(tables, 1) if optimizer == "Adagrad" else sum(tables))
    loss = layers.mean(layers.softmax_with_cross_entropy(layers.fc(hidden, 3), labels))
    OPTIMIZERS[optimizer](layers.exponential_decay(0.1, 1, 0.9)).minimize(loss)
    executor = fluid.Executor(fluid.CUDAPlace(0))
    executor.run(fluid.default_startup_program())

    def step(ids, labels):
        feed = {"ids": np.array(ids)[:, None], "labels": np.array(labels)[:, None]}
        return executor.run(feed=feed, fetch_list=[loss])[0].item()

    return step


@pytest.mark.parametrize("computed", [False, True], ids=["fed", "computed"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_bad_index_is_named_and_changes_nothing(optimizer, computed, replays):
    step = classifier(optimizer, computed)
    line = r"(?s).*built at .*test_device_errors.py"
    for _ in range(4):
        loss = step([1, 8, 1], [0, 2, -100])
        before = state()
        with pytest.raises(fluid.core.EnforceNotMet, match=r"lookup_table: the id 9 is") as raised:
            step([1, 9, 2], [0, 2, 1])
        assert raised.match(line)
        with pytest.raises(fluid.core.EnforceNotMet, match=r"entropy: the label -1 is outside"):
            step([1, 8, 2], [0, -1, 1])
        np.testing.assert_equal(state(), before)
    assert step([1, 8, 1], [0, 2, -100]) < loss
    # A graph is not even launched for a fed index that is bad.
    assert len(replays) == (9 if computed else 3)


def test_a_computed_index_is_checked_after_the_update_is_queued(simulated_gpus):
    step = classifier("Adam", computed=True)
    simulated_gpus.clear()
    step([1, 8, 1], [0, 2, 1])
    assert [wait[1].partition(":")[0] for wait in simulated_gpus] == [
        "core/error_flags.py",
        "runtime/fetches.py",
    ]


def test_a_function_of_the_user_never_sees_what_came_of_a_bad_index(any_gpu):
    seen = []
    rows = layers.gather(fluid.data("x", [3, 2]), fluid.data("index", [1], "int64") + 1)
    layers.py_func(lambda value: seen.append(np.array(value)), rows, None)
    executor, x = fluid.Executor(fluid.CUDAPlace(0)), np.arange(6, dtype="float32").reshape(3, 2)
    with pytest.raises(fluid.core.EnforceNotMet, match="operator gather: the index 3 is outside"):
        executor.run(feed={"x": x, "index": np.array([2])})
    executor.run(feed={"x": x, "index": np.array([1])})
    np.testing.assert_equal(seen, [[[4, 5]]])


def test_equal_levels_are_uploaded_once(simulated_gpus):
    device = torch.device("meta", 0)
    first, second = (level_array(Level([0, 7, 7, 1234]), "offsets", device) for _ in range(2))
    assert simulated_gpu.calls == ["aten._to_copy.default"]
    assert first is second
    assert level_array(Level([0, 2, 3]), "segment_ids", device).tolist() == [0, 0, 1]
