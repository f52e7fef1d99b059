"""Loaders that take their data from a Python generator."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch

from paddle._src.fluid.data.batch_source import Batch, BatchSource, batches_of_samples
from paddle._src.fluid.framework import VarBase, Variable, as_list, in_dygraph_mode, mode
from paddle._src.fluid.framework.unique_name import UniqueNameGenerator
from paddle._src.fluid.layers.readers import ReaderVariable, append_read
from paddle._src.reader.batch import batch
from paddle._src.reader.processes import multiprocess_reader
from paddle._src.reader.types import Reader
from refluid.core.transfers import to_device
from refluid.runtime.places import CPUPlace

# Loaders count on their own, so that adding one renames nothing else.
_reader_name = UniqueNameGenerator("loader_")


class GeneratorLoader:
    """Iterate over it for feeds, a list with one for each place.

    If it is not `iterable`, the main program reads from it instead, between `start` and `reset`.
    In dygraph mode it needs no `feed_list` or places, and yields a list of variables.
    """

    def __init__(
        self,
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        drop_last: bool = True,
        use_multiprocess: bool = False,
    ) -> None:
        if not capacity:
            raise ValueError("a loader needs a capacity: how many batches to keep ready")
        self._eager = in_dygraph_mode()
        self._forks = self._eager and use_multiprocess
        if self._eager:
            feed_list, iterable = None, True
        elif not feed_list:
            raise ValueError("a loader needs a feed_list: the variables that it fills")
        self._feed_list = feed_list = list(feed_list or ())
        self._names = [var.name for var in feed_list]
        self._source = BatchSource(
            len(feed_list) or None, capacity, double_buffer=use_double_buffer
        )
        self._iterable = iterable
        self._return_list = return_list
        self._drop_last = drop_last
        self._place_count = 1
        self._devices: list[torch.device] = []
        if not iterable:
            reads = [var.spec for var in feed_list]
            reader = ReaderVariable(_reader_name("reader"), reads, self._source)
            append_read(reader, feed_list, drop_last)

    @property
    def queue(self) -> BatchSource:
        self._source.exposed = True
        return self._source

    @property
    def iterable(self) -> bool:
        return self._iterable

    def set_sample_generator(
        self, reader: Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> Self:
        """Read single samples, and batch them."""
        return self.set_sample_list_generator(batch(reader, batch_size, drop_last), places)

    def set_sample_list_generator(self, reader: Reader, places: Any = None) -> Self:
        """Read lists of samples."""
        if self._eager:
            return self.set_batch_generator(lambda: _stacked(reader), places)
        specs = [var.spec for var in self._feed_list]
        return self.set_batch_generator(batches_of_samples(reader, self._names, specs), places)

    def set_batch_generator(self, reader: Reader, places: Any = None) -> Self:
        """Read whole batches: an array or a LoDTensor for each variable."""
        if self._iterable:
            self._place_count = place_count(places, self._eager)
            self._devices = devices_of(places)
        self._source.reader = multiprocess_reader([reader]) if self._forks else reader
        return self

    def start(self) -> None:
        """Begin a pass. The run after its last batch raises `core.EOFException`."""
        self._require_iterable(False, "start()")
        self._source.start()

    def reset(self) -> None:
        """End the pass."""
        self._require_iterable(False, "reset()")
        self._source.reset()

    def __iter__(self) -> Self:
        self._require_iterable(True, "iteration")
        if self._source.reader is None:
            raise AssertionError("this loader has no data: set a generator first")
        # `for feed in loader()` comes here twice, so the pass starts at the first `next`.
        self._source.reset()
        return self

    __call__ = __iter__

    def __next__(self) -> list[Any]:
        self._require_iterable(True, "iteration")
        if not self._source.running:
            self._source.start()
        if self._eager:
            return variables(self._source.take(1, [mode.tracer.device]))
        names = None if self._return_list else self._names
        batches = self._source.take(self._place_count, self._devices)
        return step(batches, self._place_count, self._drop_last, names)

    next = __next__

    def _require_iterable(self, wanted: bool, use: str) -> None:
        if bool(self._iterable) != wanted:
            raise AssertionError(f"{use} needs a loader made with iterable={wanted}")


class PyReader(GeneratorLoader):
    """The older name of `DataLoader.from_generator`.

    Give it the generator by `decorate_sample_generator` for single samples,
    `decorate_sample_list_generator` for lists of them, or `decorate_batch_generator` for arrays.

    The arguments are as in `io.DataLoader.from_generator`.

    >>> x = fluid.data("x", [None, 1])
    >>> reader = fluid.io.PyReader([x], capacity=2)
    >>> samples = [([1],), ([2],), ([3],), ([4],)]
    >>> reader.decorate_sample_generator(lambda: samples, 2, places=fluid.CPUPlace())
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> [exe.run(feed=feed, fetch_list=[x])[0].tolist() for feed in reader]
    [[[1.0], [2.0]], [[3.0], [4.0]]]
    """

    def __init__(
        self,
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
    ) -> None:
        super().__init__(feed_list, capacity, use_double_buffer, iterable, return_list)

    def decorate_sample_generator(
        self, sample_generator: Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> None:
        """Read single samples, and batch them. With `drop_last`, every batch is full."""
        self.set_sample_generator(sample_generator, batch_size, drop_last, places)

    decorate_sample_list_generator = GeneratorLoader.set_sample_list_generator
    decorate_batch_generator = GeneratorLoader.set_batch_generator


def _stacked(reader: Reader) -> Iterator[list[np.ndarray]]:
    for samples in reader():
        try:
            fields = [np.array(field) for field in zip(*samples, strict=True)]
        except ValueError as error:
            raise ValueError(f"the samples of a batch must have equal shapes: {error}") from None
        yield fields


def variables(batches: list[Batch]) -> list[VarBase]:
    """What a loader yields in dygraph mode, from one batch or none."""
    if not batches:
        raise StopIteration
    values = (tensor.value for tensor in batches[0])
    return [VarBase.wrap(to_device(rows, mode.tracer.device), lod) for rows, lod in values]


def place_count(places: Any, eager: bool) -> int:
    if eager:
        if len(as_list(places)) > 1:
            raise AssertionError("in dygraph mode a loader takes one place")
        return 1
    if not as_list(places):
        raise AssertionError("an iterable loader needs its places, such as fluid.cpu_places()")
    return len(as_list(places))


def devices_of(places: Any) -> list[torch.device]:
    return [getattr(place, "device", CPUPlace.device) for place in as_list(places)]


def step(
    batches: list[Batch], places: int, drop_last: bool, names: Sequence[str] | None
) -> list[Any]:
    """What a loader yields: for each place a feed, or without `names` a list of tensors."""
    if len(batches) < (places if drop_last else 1):
        raise StopIteration
    return batches if names is None else [dict(zip(names, each)) for each in batches]
