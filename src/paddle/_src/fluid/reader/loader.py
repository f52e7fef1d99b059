"""The loader of a data set that is read by index."""

import multiprocessing
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from paddle._src.fluid.data.batch_source import BatchSource
from paddle._src.fluid.data.datasets import DatasetBase
from paddle._src.fluid.data.sampling import BatchSampler, Dataset
from paddle._src.fluid.framework import Variable, in_dygraph_mode, mode
from paddle._src.fluid.reader.generators import (
    GeneratorLoader,
    devices_of,
    place_count,
    step,
    variables,
)
from paddle._src.fluid.reader.workers import map_in_workers


def default_collate_fn(batch: Sequence[Any]) -> list[np.ndarray]:
    """Stack each field of the samples in `batch`. A sample that is an array is one field."""
    fields = [batch] if isinstance(batch[0], np.ndarray) else zip(*batch, strict=True)
    return [np.stack(field) for field in fields]


class DataLoader:
    """Iterate over it for feeds, a list with one for each place, or in dygraph mode for variables.

    With `num_workers`, forked processes load the batches, which still come in order.

    Args:
        dataset: A `Dataset`, whose items are samples.
        feed_list: The variables that a sample's fields feed, in order.
        places: The places that each get a batch in a step.
        return_list: Give each batch as a list, and not as a dict by name. Dygraph mode always does.
        batch_sampler: Yields each batch's indices, in place of the next three arguments.
        batch_size: The number of samples in a batch.
        shuffle: Take the samples in a new random order in each epoch.
        drop_last: Leave out a last batch that is short.
        collate_fn: Turns a list of samples into a batch. The default stacks each field.
        num_workers: The number of processes, or 0 to load in this one.
        use_buffer_reader: Upload the next batch to a GPU while it works on the present one.
        use_shared_memory: Has no effect.
        timeout: How many seconds to wait for a worker's batch, or 0 for no limit.
        worker_init_fn: Called in each worker with its number.
    """

    collate_fn: Callable[[list[Any]], Any] | None
    worker_init_fn: Callable[[int], None] | None

    def __init__(
        self,
        dataset: Dataset,
        feed_list: Sequence[Variable] | None = None,
        places: Any = None,
        return_list: bool = False,
        batch_sampler: BatchSampler | None = None,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise AssertionError(f"dataset must be a Dataset, not {type(dataset).__name__}")
        self._eager = in_dygraph_mode()
        return_list = return_list or self._eager
        if feed_list is None and not return_list:
            raise AssertionError("a DataLoader needs a feed_list, or return_list=True")
        if num_workers < 0 or timeout < 0:
            raise AssertionError("num_workers and timeout cannot be negative")
        if num_workers and "fork" not in multiprocessing.get_all_start_methods():
            warnings.warn("this system cannot fork, so num_workers is taken as 0", stacklevel=2)
            num_workers = 0
        if batch_sampler is None:
            batch_sampler = BatchSampler(dataset, None, shuffle, batch_size, drop_last)
        elif batch_size != 1 or shuffle or drop_last:
            raise AssertionError("give batch_size, shuffle and drop_last to the batch_sampler")
        self._place_count = place_count(places, self._eager)
        self._devices = devices_of(places)
        self.use_buffer_reader = use_buffer_reader
        self.dataset = dataset
        self.feed_list = feed_list
        self.return_list = return_list
        self.batch_sampler = batch_sampler
        self.collate_fn = collate_fn
        self.num_workers = num_workers
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> "_Steps":
        load = partial(_load, self.dataset, self.collate_fn or default_collate_fn)
        if self.num_workers:
            options = self.num_workers, self.worker_init_fn, self.timeout or None
            reader: Any = partial(map_in_workers, load, self.batch_sampler, *options)
        else:
            reader = partial(map, load, self.batch_sampler)
        names = None if self.return_list else [var.name for var in self.feed_list or ()]
        source = BatchSource(
            None if names is None else len(names),
            2 * self._place_count,
            reader,
            automatic=True,
            double_buffer=self.use_buffer_reader,
        )
        return _Steps(source, self._devices, names, self._eager)

    __call__ = __iter__

    @staticmethod
    def from_generator(
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        use_multiprocess: bool = False,
        drop_last: bool = True,
    ) -> GeneratorLoader:
        """A loader that keeps batches of a Python generator ready.

        Give it the generator by `set_sample_generator`, `set_sample_list_generator` or
        `set_batch_generator`.

        Args:
            feed_list: The variables that a batch's fields feed, in order.
            capacity: How many batches to keep ready.
            use_double_buffer: Upload the next batch to a GPU while it works on the present one.
            iterable: If False, the program reads the batches itself: call `start()`, run without a
                feed until `EOFException`, and call `reset()`.
            return_list: Give each batch as a list, and not as a dict by name.
            use_multiprocess: In dygraph mode, run the generator in a forked process.
            drop_last: Drop the last batches if there are fewer of them than places.

        >>> x = fluid.data("x", [None, 1])
        >>> loader = fluid.io.DataLoader.from_generator([x], capacity=2)
        >>> _ = loader.set_batch_generator(lambda: [[np.float32([[7]])]], fluid.CPUPlace())
        >>> exe = fluid.Executor(fluid.CPUPlace())
        >>> [exe.run(feed=feed, fetch_list=[x])[0].item() for feed in loader]
        [7.0]
        """
        return GeneratorLoader(
            feed_list,
            capacity,
            use_double_buffer,
            iterable,
            return_list,
            drop_last,
            use_multiprocess,
        )

    @staticmethod
    def from_dataset(dataset: DatasetBase, places: Any, drop_last: bool = True) -> "DatasetLoader":
        """A loader of a QueueDataset or an InMemoryDataset, whose batches go to the places in turn.

        With `drop_last` a short last batch is dropped. So is a last step that lacks a batch for
        some place, always.
        """
        return DatasetLoader(dataset, places, drop_last)


class DatasetLoader:
    """Iterate over it for feeds, a list with one for each place."""

    def __init__(self, dataset: DatasetBase, places: Any, drop_last: bool) -> None:
        if not isinstance(dataset, DatasetBase):
            raise AssertionError(f"dataset must come from DatasetFactory, not be {dataset!r}")
        if in_dygraph_mode():
            raise AssertionError("DataLoader.from_dataset does not work in dygraph mode")
        self._dataset, self._drop_last = dataset, drop_last
        self._place_count = place_count(places, False)

    def __iter__(self) -> Iterator[list[dict[str, Any]]]:
        names = [var.name for var in self._dataset._variables]
        batches = self._dataset._batches(self._drop_last)
        for group in zip(*[batches] * self._place_count):
            yield [dict(zip(names, batch)) for batch in group]

    __call__ = __iter__


def _load(dataset: Dataset, collate: Callable[[list[Any]], Any], indices: list[int]) -> Any:
    return collate([dataset[index] for index in indices])


class _Steps(Iterator[list[Any]]):
    def __init__(
        self, source: BatchSource, devices: list[torch.device], names: list[str] | None, eager: bool
    ) -> None:
        self._eager = eager
        self._source = source
        self._devices = devices
        self._names = names

    def __next__(self) -> list[Any]:
        if self._eager:
            return variables(self._source.take(1, [mode.tracer.device]))
        places = len(self._devices)
        return step(self._source.take(places, self._devices), places, True, self._names)

    next = __next__
