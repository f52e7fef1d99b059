"""Loads batches in forked processes."""

import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import cycle
from typing import Any

# Set in each worker, which inherits the function instead of unpickling it.
_load: Callable[[Any], Any]


def map_in_workers(
    load: Callable[[Any], Any],
    tasks: Iterable[Any],
    count: int,
    set_up: Callable[[int], None] | None,
    timeout: float | None,
) -> Iterator[Any]:
    """`map(load, tasks)`. The workers take turns, so seeding them makes a pass repeatable."""
    context = multiprocessing.get_context("fork")
    workers = [ProcessPoolExecutor(1, context, _adopt, (load, set_up, i)) for i in range(count)]
    pending: deque[Future[Any]] = deque()
    try:
        for worker, task in zip(cycle(workers), tasks):
            pending.append(worker.submit(_work, task))
            if len(pending) == 2 * count:
                yield pending.popleft().result(timeout)
        while pending:
            yield pending.popleft().result(timeout)
    finally:
        for worker in workers:
            worker.shutdown(wait=False, cancel_futures=True)


def _adopt(load: Callable[[Any], Any], set_up: Callable[[int], None] | None, index: int) -> None:
    global _load
    _load = load
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if set_up:
        set_up(index)


def _work(task: Any) -> Any:
    return _load(task)
