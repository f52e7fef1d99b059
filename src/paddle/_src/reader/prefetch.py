"""Running an iterable ahead of its consumer, on a background thread."""

import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Self, TypeVar

Item = TypeVar("Item")

_END = object()


@dataclass
class Failure:
    """An exception on its way to the consumer, in the place of an item."""

    error: BaseException


def unwrap(item: Any) -> Any:
    """Return the item, or raise the exception that came instead."""
    if isinstance(item, Failure):
        raise item.error
    return item


class Prefetcher(Iterator[Item]):
    """Iterates over `source`, keeping up to `size` items ready (any number if `size` < 1).

    The thread starts at once. An exception from `source` is raised after the items before it.
    Closing the prefetcher, or dropping it, ends the thread once its current item is made.

    >>> with Prefetcher(range(3), size=2) as numbers:
    ...     list(numbers)
    [0, 1, 2]
    """

    def __init__(self, source: Iterable[Item], size: int) -> None:
        self._buffer = _Buffer(size)
        # The thread knows only the buffer, so that it does not keep this object alive.
        weakref.finalize(self, self._buffer.close)
        self._thread = threading.Thread(
            target=self._buffer.fill, args=(source,), name="refluid-prefetch", daemon=True
        )
        self._thread.start()

    def __next__(self) -> Item:
        item = self._buffer.take()
        if item is _END:
            raise StopIteration
        return unwrap(item)

    def close(self) -> None:
        """Stop reading and end the iteration. Any thread may call this."""
        self._buffer.close()

    def join(self) -> None:
        """After `close`, wait until the source is no longer in use."""
        self._thread.join()

    @property
    def ready(self) -> int:
        """About how many items are waiting."""
        return self._buffer.waiting()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Buffer:
    """A bounded queue that can be closed.

    The garbage collector may call `close` in the middle of `fill`. SimpleQueue allows that,
    where a queue built on locks would deadlock.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._items: SimpleQueue[Any] = SimpleQueue()
        self._freed_places: SimpleQueue[None] = SimpleQueue()
        self._closed = False

    def fill(self, source: Iterable[Any]) -> None:
        try:
            for count, item in enumerate(source):
                if 0 < self._size <= count:
                    self._freed_places.get()
                if self._closed:
                    return
                self._items.put(item)
        except BaseException as error:
            self._items.put(Failure(error))
        self._items.put(_END)

    def waiting(self) -> int:
        return 0 if self._closed else self._items.qsize()

    def take(self) -> Any:
        item = _END if self._closed else self._items.get()
        if item is _END:
            self._closed = True
        elif self._size > 0:
            self._freed_places.put(None)
        return item

    def close(self) -> None:
        self._closed = True
        self._freed_places.put(None)
        self._items.put(_END)
