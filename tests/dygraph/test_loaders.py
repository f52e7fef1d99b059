import os

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid.io import DataLoader, Dataset, PyReader

SAMPLES = [(np.float32([index, -index]), index) for index in range(5)]
EXPECTED = [
    [[[0, 0], [1, -1]], [0, 1]],
    [[[2, -2], [3, -3]], [2, 3]],
    [[[4, -4]], [4]],
]


def sample_lists():
    return (SAMPLES[start : start + 2] for start in (0, 2, 4))


def assert_two_passes(loader):
    for batches in loader, loader():
        batches = list(batches)
        assert [[var.numpy().tolist() for var in batch] for batch in batches] == EXPECTED
        assert [var.numpy().dtype for var in batches[0]] == ["float32", "int64"]
        assert all(var.stop_gradient for var in batches[0])


@pytest.mark.parametrize("forked", [False, True])
@pytest.mark.parametrize(
    "give",
    [
        lambda loader: loader.set_sample_generator(lambda: SAMPLES, 2, drop_last=False),
        lambda loader: loader.set_sample_list_generator(sample_lists, fluid.CPUPlace()),
        lambda loader: loader.set_batch_generator(
            lambda: ([np.float32(x), y] for x, y in EXPECTED)
        ),
    ],
)
def test_each_kind_of_generator_gives_variables(eager, give, forked):
    assert_two_passes(give(DataLoader.from_generator(capacity=2, use_multiprocess=forked)))


def test_use_multiprocess_reads_in_another_process(eager):
    loader = DataLoader.from_generator(capacity=1, use_multiprocess=True)
    [[process]] = loader.set_batch_generator(lambda: [[[os.getpid()]]])
    assert int(process) != os.getpid()


def test_py_reader(eager):
    reader = PyReader(capacity=2, return_list=True)
    reader.decorate_sample_list_generator(sample_lists, places=fluid.CPUPlace())
    assert_two_passes(reader)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataset_gives_variables(eager, workers):
    class Samples(Dataset):
        __len__, __getitem__ = SAMPLES.__len__, SAMPLES.__getitem__

    loader = DataLoader(Samples(), places=fluid.CPUPlace(), batch_size=2, num_workers=workers)
    assert len(loader) == 3
    assert_two_passes(loader)


@pytest.mark.parametrize("forked", [False, True])
def test_samples_of_different_shapes_are_refused(eager, forked):
    loader = DataLoader.from_generator(capacity=1, use_multiprocess=forked)
    with pytest.raises(ValueError, match="must have equal shapes"):
        list(loader.set_sample_generator(lambda: [([1],), ([1, 2],)], 2))


def test_several_places_are_refused(eager):
    with pytest.raises(AssertionError, match="one place"):
        DataLoader.from_generator(capacity=1).set_batch_generator(list, fluid.cpu_places(2))
