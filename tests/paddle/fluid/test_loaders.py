import copy
import gc
import itertools
import os
import threading

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import layers
from paddle.fluid.core import EnforceNotMet, EOFException
from paddle.fluid.io import DataLoader
from refluid.formats.program import encode_program

CPU = fluid.CPUPlace()


def numbers(count=5):
    return lambda: ([np.full((1, 1), n, "float32")] for n in range(count))


def started_loader(reader):
    x = fluid.data("x", [None, 1])
    loader = DataLoader.from_generator([x], capacity=2, iterable=False)
    return loader.set_batch_generator(reader), x * 2


def until_the_end(fetch, program=None):
    seen = []
    with pytest.raises(EOFException):
        while True:
            seen += fluid.Executor(CPU).run(program, fetch_list=[fetch])[0].ravel().tolist()
    return seen


def values(loader):
    return [[np.array(feed["x"]).ravel().tolist() for feed in step] for step in loader()]


@pytest.mark.parametrize("drop_last, last", [(True, []), (False, [[[4]]])])
def test_each_place_gets_a_batch(drop_last, last):
    loader = DataLoader.from_generator([fluid.data("x", [None, 1])], 2, drop_last=drop_last)
    loader.set_batch_generator(numbers(), fluid.cpu_places(2))
    assert values(loader) == values(loader) == [[[0], [1]], [[2], [3]], *last]


def test_samples_are_batched_and_the_reader_is_called_once_a_pass():
    calls = []
    reader = fluid.io.PyReader([fluid.data("x", [None, 1])], 2)
    reader.decorate_sample_generator(lambda: calls.append(1) or [(1,), (2,), (3,)], 2, False, CPU)
    assert values(reader) == [[[1, 2]], [[3]]]
    assert calls == [1]


def test_a_reader_may_reuse_its_array():
    def reusing():
        array = np.zeros((1, 1), "float32")
        for _ in range(3):
            array += 1
            yield [array]

    loader = DataLoader.from_generator([fluid.data("x", [None, 1])], 8, return_list=True)
    steps = list(loader.set_batch_generator(reusing, CPU))
    assert [np.array(step[0][0]).item() for step in steps] == [1, 2, 3]


def test_a_started_loader_feeds_the_program_and_its_copies():
    loader, doubled = started_loader(numbers(3))
    main = fluid.default_main_program()
    with pytest.raises(EnforceNotMet, match=r"start\(\)"):
        fluid.Executor(CPU).run(fetch_list=[doubled])
    for program in (main, main.clone(for_test=True), main._prune(doubled), copy.deepcopy(main)):
        loader.start()
        assert until_the_end(doubled, program) == [0, 2, 4]
        loader.reset()


def test_a_saved_model_cannot_reach_the_reader(tmp_path):
    loader, doubled = started_loader(numbers())
    loader.start()
    exe = fluid.Executor(CPU)
    fluid.io.save_inference_model(tmp_path, ["x"], [doubled], exe)
    model, _, outputs = fluid.io.load_inference_model(tmp_path, exe)
    assert exe.run(model, {"x": np.full((1, 1), 7, "float32")}, outputs)[0].item() == 14
    parsed = fluid.Program.parse_from_string(encode_program(fluid.default_main_program().ir))
    with pytest.raises(EnforceNotMet, match="not fed"):
        exe.run(parsed, fetch_list=[doubled.name])


def test_py_reader_gives_sequences():
    reader = layers.py_reader(4, [[-1, 1], [-1, 1]], ["float32", "int64"], [1, 0])
    words, label = layers.read_file(layers.double_buffer(reader))
    assert (words.name, words.lod_level, label.shape) == ("read_file_0.tmp_0", 1, (-1, 1))
    reader.decorate_paddle_reader(lambda: [[([1, 2], 0), ([4], 1)]])
    reader.start()
    assert until_the_end(layers.sequence_pool(words, "sum")) == [3, 4]


def test_the_readers_own_exception_reaches_the_loop():
    def failing():
        yield from numbers(1)()
        raise KeyError("no such word")

    loader, doubled = started_loader(failing)
    loader.start()
    fluid.Executor(CPU).run(fetch_list=[doubled])
    with pytest.raises(KeyError, match="no such word"):
        fluid.Executor(CPU).run(fetch_list=[doubled])


def test_samples_given_as_batches_are_explained():
    loader = DataLoader.from_generator([fluid.data("x", [None, 1])], 2)
    with pytest.raises(ValueError, match="sample list generator"):
        list(loader.set_batch_generator(lambda: [[(1,), (2,)]], CPU))


def test_an_abandoned_loader_leaves_no_thread():
    before = set(threading.enumerate())
    loader = DataLoader.from_generator([fluid.data("x", [None, 1])], 2)
    loader.set_batch_generator(lambda: itertools.cycle(numbers()()), CPU)
    next(loader())
    (thread,) = set(threading.enumerate()) - before
    del loader
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()


class Squares(fluid.io.Dataset):
    def __init__(self, at_three=None):
        self.at_three = at_three

    def __len__(self):
        return 5

    def __getitem__(self, index):
        if index == 3 and self.at_three:
            self.at_three()
        return np.array([index**2], "float32")


@pytest.mark.parametrize("workers", [0, 2])
def test_a_data_set_is_loaded_in_order(workers):
    x = fluid.data("x", [None, 1])
    loader = DataLoader(Squares(), [x], CPU, batch_size=2, num_workers=workers)
    assert len(loader) == 3
    assert values(loader) == [[[0, 1]], [[4, 9]], [[16]]]


@pytest.mark.parametrize(
    "fault, error", [(lambda: 1 / 0, ZeroDivisionError), (lambda: os._exit(1), RuntimeError)]
)
def test_a_failing_worker_is_reported(fault, error):
    with pytest.raises(error):
        list(DataLoader(Squares(fault), places=CPU, return_list=True, num_workers=2))


def test_a_sampler_shuffles_as_numpy_does():
    np.random.seed(1)
    batches = list(fluid.io.BatchSampler(Squares(), shuffle=True, batch_size=2, drop_last=True))
    assert batches == np.random.RandomState(1).permutation(5)[:4].reshape(2, 2).tolist()
