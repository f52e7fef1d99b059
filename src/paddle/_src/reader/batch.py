"""Grouping a reader's samples into batches."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

__all__ = ["batch"]


def batch(
    reader: Callable[[], Iterable[Any]], batch_size: int, drop_last: bool = False
) -> Callable[[], Iterator[list[Any]]]:
    """Yield lists of `batch_size` samples, and a shorter last one unless `drop_last`.

    Args:
        reader: A function that returns an iterable of samples. The result is one too.
        batch_size: The number of samples in a list.
        drop_last: Leave out a last list that is short.

    >>> list(batch(lambda: range(5), 2)())
    [[0, 1], [2, 3], [4]]
    """
    size = int(batch_size)
    if size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}")

    def batches() -> Iterator[list[Any]]:
        samples = iter(reader())
        while len(group := list(islice(samples, size))) == size:
            yield group
        if group and not drop_last:
            yield group

    return batches
