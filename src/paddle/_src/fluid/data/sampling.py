"""A data set that is read by index, and the order in which to read it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np


class Dataset:
    """A subclass gives its samples by index, and its length."""

    def __getitem__(self, idx: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")


class BatchSampler:
    """Yields each batch's indices, out of a whole `dataset` or out of the given `indices`.

    Args:
        shuffle: Take them in a new order in each epoch, drawn by `np.random`.
        batch_size: The number of indices in a batch.
        drop_last: Leave out a last batch that is short.

    >>> list(fluid.io.BatchSampler(indices=[0, 1, 2], batch_size=2))
    [[0, 1], [2]]
    """

    def __init__(
        self,
        dataset: Dataset | None = None,
        indices: Sequence[int] | None = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if isinstance(dataset, Dataset) and indices is None:
            self.indices = list(range(len(dataset)))
        elif dataset is None and isinstance(indices, list | tuple):
            self.indices = list(indices)
        else:
            raise AssertionError("a BatchSampler takes either a Dataset or a list of indices")
        if not (isinstance(batch_size, int) and batch_size > 0):
            raise AssertionError(f"batch_size must be a positive integer, not {batch_size!r}")
        if not (isinstance(shuffle, bool) and isinstance(drop_last, bool)):
            raise AssertionError("shuffle and drop_last must be True or False")
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        if self.shuffle:
            np.random.shuffle(self.indices)
        for start in range(0, len(self.indices), self.batch_size):
            batch = self.indices[start : start + self.batch_size]
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.indices), self.batch_size)
        return whole + bool(rest and not self.drop_last)
