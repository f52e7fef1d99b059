"""Functions that take readers and return a reader."""

import itertools
import math
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

from paddle._src.reader.batch import batch
from paddle._src.reader.pipe import PipeReader
from paddle._src.reader.processes import multiprocess_reader
from paddle._src.reader.threads import buffered, xmap_readers
from paddle._src.reader.types import Reader

__all__ = [
    "ComposeNotAligned",
    "PipeReader",
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "map_readers",
    "multiprocess_reader",
    "shuffle",
    "xmap_readers",
]


class ComposeNotAligned(ValueError):
    """The readers given to `compose` have different lengths."""


def cache(reader: Reader) -> Reader:
    """Read all of `reader` now, and replay it from memory."""
    samples = list(reader())

    def replayed() -> Iterator[Any]:
        yield from samples

    return replayed


def map_readers(func: Callable[..., Any], *readers: Reader) -> Reader:
    """Yield `func` of one sample from each of `readers`, until the shortest ends.

    >>> list(paddle.reader.map_readers(max, lambda: [1, 5], lambda: [3, 4])())
    [3, 5]
    """

    def mapped() -> Iterator[Any]:
        for samples in zip(*[reader() for reader in readers]):
            yield func(*samples)

    return mapped


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """Shuffle each run of `buf_size` samples. `random.seed` fixes the order.

    Args:
        reader: A function that returns an iterable of samples. The result is one too.
        buf_size: How many samples are held at once. A sample never leaves its run.

    >>> samples = list(fluid.io.shuffle(lambda: range(6), 3)())
    >>> sorted(samples[:3]), sorted(samples[3:])
    ([0, 1, 2], [3, 4, 5])
    """
    run_length = math.ceil(min(max(buf_size, 1), sys.maxsize))

    def shuffled() -> Iterator[Any]:
        for run in batch(reader, run_length)():
            random.shuffle(run)
            yield from run

    return shuffled


def chain(*readers: Reader) -> Reader:
    """Yield all the samples of the first of `readers`, then those of the second, and so on."""

    def chained() -> Iterator[Any]:
        yield from itertools.chain(*[reader() for reader in readers])

    return chained


def compose(*readers: Reader, check_alignment: bool = True) -> Reader:
    """Join one sample from each of `readers` into a flat tuple.

    Unequal lengths raise ComposeNotAligned; without `check_alignment`, the shortest decides.

    >>> list(compose(lambda: [(1, 2)], lambda: [3])())
    [(1, 2, 3)]
    """
    ended = object()

    def composed() -> Iterator[tuple[Any, ...]]:
        for samples in itertools.zip_longest(*[reader() for reader in readers], fillvalue=ended):
            fields: list[Any] = []
            for index, sample in enumerate(samples):
                if sample is ended:
                    if check_alignment:
                        raise ComposeNotAligned(f"Reader {index} ended before the others")
                    return
                fields.extend(sample if isinstance(sample, tuple) else [sample])
            yield tuple(fields)

    return composed


def firstn(reader: Reader, n: int | None) -> Reader:
    """Yield the first `n` samples of `reader`, or all of them if `n` is negative or None."""

    def first() -> Iterator[Any]:
        yield from itertools.islice(reader(), None if n is None or n < 0 else int(n))

    return first
