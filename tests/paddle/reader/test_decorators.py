import random

import numpy as np
import pytest

import paddle
from paddle import reader


def counting(stop):
    return lambda: iter(range(stop))


@pytest.mark.parametrize("seed", range(10))
def test_batches_are_slices(seed):
    length, size = np.random.default_rng(seed).integers(1, 9, 2)
    slices = [list(range(length))[start : start + size] for start in range(0, length, size)]
    assert list(paddle.batch(counting(length), size)()) == slices
    assert list(paddle.batch(counting(length), size, drop_last=True)()) == slices[: length // size]


def test_a_batch_needs_a_size():
    with pytest.raises(ValueError, match="batch_size"):
        paddle.batch(counting(3), 0)


@pytest.mark.parametrize(
    ("size", "runs"), [(4, [4, 4, 2]), (0, [1] * 10), (1e6, [10]), (float("inf"), [10])]
)
def test_shuffle_follows_pythons_generator(size, runs):
    generator, expected = random.Random(1), []
    for length in runs:
        run = list(range(len(expected), len(expected) + length))
        generator.shuffle(run)
        expected += run
    random.seed(1)
    assert list(reader.shuffle(counting(10), size)()) == expected


def test_cache_reads_once():
    once = iter(range(3))
    cached = reader.cache(lambda: once)
    assert list(cached()) == list(cached()) == [0, 1, 2]


def test_chain_and_map_readers():
    assert list(reader.chain(counting(2), lambda: [[7, 8]])()) == [0, 1, [7, 8]]
    assert list(reader.map_readers(pow, counting(4), lambda: [2, 2, 3])()) == [0, 1, 8]


def test_compose():
    parts = lambda: [(1, 2), None], lambda: [[3], 4], counting(3)
    assert list(reader.compose(*parts[:2])()) == [(1, 2, [3]), (None, 4)]
    assert len(list(reader.compose(*parts, check_alignment=False)())) == 2
    with pytest.raises(reader.ComposeNotAligned, match="Reader 0"):
        list(reader.compose(*parts)())


def test_firstn_reads_no_further():
    samples = iter(range(5))
    assert list(reader.firstn(lambda: samples, 2)()) == [0, 1]
    assert list(reader.firstn(lambda: samples, -1)()) == [2, 3, 4]
