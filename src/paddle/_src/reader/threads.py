"""Reader decorators that work on background threads."""

import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

from paddle._src.reader.prefetch import Failure, Prefetcher, unwrap
from paddle._src.reader.types import Reader

# A sample, and the queue that its result goes to.
Task = tuple[Any, SimpleQueue[Any]]


def buffered(reader: Reader, size: int) -> Reader:
    """Keep up to `size` samples of `reader` ready, reading them on a background thread."""

    def prefetched() -> Iterator[Any]:
        with Prefetcher(reader(), size) as samples:
            yield from samples

    return prefetched


def xmap_readers(
    mapper: Callable[[Any], Any],
    reader: Reader,
    process_num: int,
    buffer_size: int,
    order: bool = False,
) -> Reader:
    """Apply `mapper` on `process_num` threads, working about `buffer_size` samples ahead.

    Results come as they are ready, or in the reader's order with `order`.

    Args:
        mapper: A function of one sample.
        reader: A function that returns an iterable of samples. The result is one too.
        process_num: The number of threads.
        buffer_size: How far to work ahead.
        order: Keep the reader's order.

    >>> list(fluid.io.xmap_readers(abs, lambda: [-1, -2, -3], 2, 4, order=True)())
    [1, 2, 3]
    """
    if process_num < 1:
        raise ValueError(f"process_num must be at least 1, not {process_num}")
    ahead = buffer_size + process_num if buffer_size > 0 else 0

    def mapped() -> Iterator[Any]:
        tasks: SimpleQueue[Task | None] = SimpleQueue()
        first_come: SimpleQueue[Any] = SimpleQueue()
        stop = threading.Event()

        def hand_out() -> Iterator[SimpleQueue[Any]]:
            for sample in reader():
                outbox = SimpleQueue() if order else first_come
                tasks.put((sample, outbox))
                yield outbox

        def work() -> None:
            while (task := tasks.get()) and not stop.is_set():
                sample, outbox = task
                try:
                    outbox.put(mapper(sample))
                except BaseException as error:
                    outbox.put(Failure(error))

        try:
            for _ in range(process_num):
                threading.Thread(target=work, name="refluid-xmap", daemon=True).start()
            with Prefetcher(hand_out(), ahead) as outboxes:
                for outbox in outboxes:
                    yield unwrap(outbox.get())
        finally:
            stop.set()
            for _ in range(process_num):
                tasks.put(None)

    return mapped
