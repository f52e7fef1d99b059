import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import layers, recordio_writer
from running import PLACE, start

BATCHES = [[([n] * n, n)] for n in range(1, 6)]
LAYOUT = {"shapes": [[-1, 1], [-1, 1]], "lod_levels": [1, 0], "dtypes": ["int64", "int64"]}


@pytest.fixture
def feeder():
    with fluid.program_guard(fluid.Program()):
        words = layers.data("words", [1], "int64", lod_level=1)
        return fluid.DataFeeder([words, layers.data("label", [1], "int64")], PLACE)


@pytest.fixture
def path(tmp_path, feeder):
    path = tmp_path / "data.recordio"
    assert recordio_writer.convert_reader_to_recordio_file(path, lambda: BATCHES, feeder) == 5
    return path


def one_pass(reader, variable):
    executor, seen = start(), []
    with pytest.raises(fluid.core.EnforceNotMet, match="There is no next data"):
        while True:
            seen.append(executor.run(fetch_list=[variable])[0].ravel().tolist())
    reader.reset()
    return seen


def test_batches_keep_their_sequences_and_start_again_after_a_reset(path):
    reader = layers.batch(layers.open_recordio_file(path, **LAYOUT), 2)
    words, _ = layers.read_file(file_obj=reader)
    sums = layers.sequence_pool(layers.cast(words, "float32"), "sum")
    assert one_pass(reader, sums) == one_pass(reader, sums) == [[1, 4], [9, 16], [25]]


def test_several_files_and_passes_shuffled(tmp_path, feeder):
    recordio_writer.convert_reader_to_recordio_files(tmp_path / "a.rio", 2, lambda: BATCHES, feeder)
    paths = sorted(tmp_path.iterdir())
    assert [each.name for each in paths] == [f"a-0000{n}.rio" for n in range(3)]
    reader = layers.shuffle(layers.open_files(paths, **LAYOUT, thread_num=2, pass_num=4), 20)
    seen, in_order = one_pass(reader, layers.read_file(reader)[1]), [[1], [2], [3], [4], [5]] * 4
    assert seen != in_order and sorted(seen) == sorted(in_order)


def test_a_preprocessor(path):
    step = layers.Preprocessor(layers.open_recordio_file(path, **LAYOUT))
    with step.block():
        step.outputs(step.inputs()[1] * 10)
    reader = step()
    assert one_pass(reader, layers.read_file(reader)) == [[10], [20], [30], [40], [50]]


def test_random_data():
    values = layers.read_file(layers.random_data_generator(2, 3, [[500, 2]], [0]))
    (drawn,) = start().run(fetch_list=[values])
    assert drawn.shape == (500, 2)
    np.testing.assert_allclose([drawn.min(), drawn.mean(), drawn.max()], [2, 2.5, 3], atol=0.06)


def test_a_file_that_is_cut_short_is_named(path):
    path.write_bytes(path.read_bytes()[:-3])
    _, label = layers.read_file(layers.open_recordio_file(path, **LAYOUT))
    with pytest.raises(ValueError, match=r"data\.recordio"):
        start().run(fetch_list=[label])
