import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from paddle._src.reader.prefetch import Prefetcher
from paddle.reader import buffered, multiprocess_reader, xmap_readers

# Only a failing test waits this long.
PATIENCE = 30

DECORATORS = {
    "buffered": lambda reader: buffered(reader, 2),
    "xmap": lambda reader: xmap_readers(lambda x: x, reader, 1, 2),
    "ordered xmap": lambda reader: xmap_readers(lambda x: x, reader, 3, 2, order=True),
    "pipes": lambda reader: multiprocess_reader([reader]),
    "queue": lambda reader: multiprocess_reader([reader], use_pipe=False, queue_size=2),
    "nested": lambda reader: buffered(multiprocess_reader([buffered(reader, 2)]), 2),
}
every_decorator = pytest.mark.parametrize("decorate", DECORATORS.values(), ids=DECORATORS)
both_transports = pytest.mark.parametrize("use_pipe", [True, False])


@pytest.fixture(autouse=True)
def nothing_is_left_running():
    before = set(threading.enumerate())
    yield
    for thread in set(threading.enumerate()) - before:
        thread.join(PATIENCE)
        assert not thread.is_alive()
    assert not multiprocessing.active_children()


@every_decorator
def test_any_sample_passes_in_every_epoch(decorate):
    samples = [np.arange(100_000), None, "", *range(50)]
    reader = decorate(lambda: samples)
    for _ in range(2):
        np.testing.assert_equal(list(reader()), samples)


@every_decorator
def test_the_readers_exception_follows_its_samples(decorate):
    def failing():
        yield from range(5)
        raise KeyError("sample 7919")

    samples = decorate(failing)()
    assert list(itertools.islice(samples, 5)) == list(range(5))
    with pytest.raises(KeyError, match="sample 7919"):
        next(samples)


@every_decorator
def test_a_dropped_iterator_stops_its_workers(decorate):
    assert next(decorate(itertools.count)()) == 0


@pytest.mark.parametrize("order", [True, False])
def test_the_mappers_exception_reaches_the_consumer(order):
    with pytest.raises(ZeroDivisionError):
        list(xmap_readers(lambda x: 1 / (x - 5), itertools.count, 3, 2, order)())


def test_a_slow_sample_is_overtaken_unless_order_is_asked_for():
    released = threading.Event()

    def hold_zero(sample):
        assert sample or released.wait(PATIENCE)
        return sample

    unordered = xmap_readers(hold_zero, lambda: range(3), 2, 4)()
    assert [next(unordered), next(unordered)] == [1, 2]
    released.set()
    assert list(unordered) == [0]

    def zero_after_two(sample):
        if sample == 2:
            released.set()
        return hold_zero(sample)

    released.clear()
    assert list(xmap_readers(zero_after_two, lambda: range(3), 2, 4, order=True)()) == [0, 1, 2]


def test_a_prefetcher_runs_ahead_but_not_far():
    made, full, finished = [], threading.Event(), threading.Event()

    def source():
        try:
            for number in range(100):
                made.append(number)
                if number == 3:
                    full.set()
                yield number
        finally:
            finished.set()

    prefetcher = Prefetcher(source(), 3)
    assert full.wait(PATIENCE)
    del prefetcher
    assert finished.wait(PATIENCE)
    assert made == [0, 1, 2, 3]


def test_closing_a_prefetcher_wakes_its_consumer():
    released = threading.Event()
    prefetcher = Prefetcher(iter(released.wait, True), 1)
    threading.Timer(0.01, prefetcher.close).start()
    assert list(prefetcher) == list(prefetcher) == []
    released.set()


def test_processes_take_turns_on_pipes():
    readers = [lambda: [(1, (2, 3))] * 3, lambda: "ab"]
    row = [1, [2, 3]]
    assert list(multiprocess_reader(readers)()) == [row, "a", row, "b", row]
    assert list(multiprocess_reader(readers, use_pipe=False)()).count((1, (2, 3))) == 3


@both_transports
def test_a_killed_process_is_an_error(use_pipe):
    def dying():
        yield 1
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(RuntimeError, match="reader 1 died with exit code -9"):
        list(multiprocess_reader([itertools.count, dying], use_pipe)())


def test_an_exception_that_cannot_be_pickled_is_quoted():
    class Local(Exception):
        pass

    def failing():
        raise Local("sample 7919")

    with pytest.raises(RuntimeError, match="Local: sample 7919") as caught:
        next(multiprocess_reader([failing])())
    assert "in failing" in caught.value.__notes__[0]


@pytest.mark.parametrize("ending", ["", "os._exit(0)"])
def test_a_script_that_ends_mid_epoch_takes_its_processes_along(ending):
    script = (
        "import itertools, os, paddle\n"
        "samples = paddle.reader.multiprocess_reader([itertools.count] * 2)()\n"
        f"print(next(samples), flush=True)\n{ending}"
    )
    # The output's pipe stays open for as long as any worker lives.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"0\n", b"")
