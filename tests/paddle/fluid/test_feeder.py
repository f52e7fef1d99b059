import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import data_feeder, layers

CPU = fluid.CPUPlace()


def test_fields_take_the_declared_shape_and_dtype():
    image, label = layers.data("image", [1, 2, 2]), layers.data("label", [1], dtype="int64")
    feed = fluid.DataFeeder([image, "label"], CPU).feed([([1, 2, 3, 4], 7), ([5, 6, 7, 8], 9)])
    assert np.array(feed["image"]).dtype == np.float32
    assert np.array(feed["image"]).tolist() == [[[[1, 2], [3, 4]]], [[[5, 6], [7, 8]]]]
    assert np.array(feed[label.name]).tolist() == [[7], [9]]


@pytest.mark.parametrize("sequence", [list, np.array])
def test_nested_lists_become_lod(sequence):
    words = layers.data("words", [1], dtype="int64", lod_level=2)
    samples = [([sequence([1, 2]), sequence([])],), ([],), ([sequence([3])],)]
    tensor = fluid.DataFeeder([words], CPU).feed(samples)["words"]
    assert tensor.recursive_sequence_lengths() == [[2, 0, 1], [2, 0, 1]]
    assert np.array(tensor).tolist() == [[1], [2], [3]]


def test_bad_samples_are_refused_by_name():
    feeder = fluid.DataFeeder([layers.data("x", [2, 2])], CPU)
    with pytest.raises(ValueError, match="do not fit 'x'"):
        feeder.feed([([1, 2, 3],)])
    with pytest.raises(AssertionError, match="has 2 fields"):
        feeder.feed([([1, 2, 3, 4], 5)])


def test_batches_are_grouped_by_place():
    feeder = fluid.DataFeeder([layers.data("x", [1])], CPU)

    def batches():
        return ([(number,)] for number in range(5))

    groups = feeder.decorate_reader(batches, multi_devices=True, num_places=2)()
    assert [[np.array(f["x"]).item() for f in group] for group in groups] == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match="1 batches are left"):
        list(feeder.decorate_reader(batches, True, 2, drop_last=False)())
    with pytest.raises(ValueError, match="5 batches for 2 places"):
        list(feeder.feed_parallel(list(batches()), 2))


def test_argument_checks():
    x = layers.data("x", [1])
    assert data_feeder.convert_dtype(x.dtype) == data_feeder.convert_dtype(np.float32) == "float32"
    data_feeder.check_variable_and_dtype(x, "x", ["float32"], "mine")
    for wrong in (x, 1.0):
        with pytest.raises(TypeError, match="mine: x must"):
            data_feeder.check_variable_and_dtype(wrong, "x", ["int64"], "mine")
