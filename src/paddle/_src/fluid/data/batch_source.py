"""The in-process state behind a loader or a reader variable: a pass over batches, made ahead."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Self

import numpy as np
import torch

from paddle._src.fluid.data.batch_queue import Batch, BatchQueue
from paddle._src.fluid.data.data_feeder import as_batch
from paddle._src.reader.prefetch import Prefetcher
from paddle._src.reader.types import Reader
from refluid.compiler import CPU
from refluid.errors import EnforceNotMet, FeedError
from refluid.ir import VarSpec
from refluid.runtime import LoDTensor
from refluid.runtime.device.uploads import uploaded


class BatchSource:
    """Runs `reader`, whose items have an array or a LoDTensor for each of `width` variables.

    With `automatic`, the first `take` of a pass starts it. Without a reader, a script may
    `push` batches, which is what 1.8.5's `reader.queue` offers. With `double_buffer`, a second
    thread uploads the next batches to the devices that take them.
    """

    def __init__(
        self,
        width: int | None,
        capacity: int,
        reader: Reader | None = None,
        automatic: bool = False,
        double_buffer: bool = True,
    ) -> None:
        self.reader = reader
        self._width = width
        self._capacity = capacity
        self._automatic = automatic
        self._pass: Prefetcher[Batch] | None = None
        self.double_buffer = double_buffer
        self._uploads: Prefetcher[Batch] | None = None
        self._pushed = BatchQueue(capacity)
        # Whether a script holds the queue, so that a run should wait for what it pushes.
        self.exposed = False

    @property
    def running(self) -> bool:
        """Whether a pass is under way."""
        pushing = len(self._pushed) > 0 or self._pushed.closed
        return self._automatic or self._pass is not None or pushing

    def start(self) -> None:
        """Begin a pass from the first batch."""
        if self.reader is None:
            raise EnforceNotMet("this reader has no data: give it a generator before starting it")
        self.reset()
        self._pass = Prefetcher(_batches(self.reader, self._width), self._capacity)

    def reset(self) -> None:
        """End the pass, and wait for its thread so that two passes never overlap."""
        self._pushed.close()
        self._pushed = BatchQueue(self._capacity)
        ended = [each for each in (self._uploads, self._pass) if each is not None]
        self._uploads = self._pass = None
        for each in ended:
            each.close()
        for each in ended:
            each.join()

    def take(self, count: int, devices: Sequence[torch.device] = ()) -> list[Batch]:
        """The next batches, or fewer at the end of the pass. Raises what the reader raised."""
        if self._pass is None and self._automatic:
            self.start()
        if not (self.running or (self.exposed and self.reader is None)):
            raise EnforceNotMet("the program's reader is not running: call its start() first")
        if self._pass and not self._uploads and self.double_buffer and _are_gpus(devices):
            self._uploads = Prefetcher(uploaded(self._pass, devices), len(devices))
        return list(islice(self._uploads or self._pass or self._pushed, count))

    def push(self, batch: Iterable[Any]) -> bool:
        """Wait for room and add a batch. False if the queue is closed."""
        if self._pass is not None:
            raise EnforceNotMet("a generator is filling this queue: reset() the reader first")
        return self._pushed.push(as_tensors(batch, self._width))

    def close(self) -> None:
        """End the pass after the batches that are ready."""
        if self._pass is not None:
            ready = self.take(self.size())
            self.reset()
            self._pushed = BatchQueue(self._capacity, ready)
        self._pushed.close()

    def kill(self) -> None:
        """Make the next run fail, as when the producer has."""
        self.close()
        self._pushed.close(kill=True)

    def is_closed(self) -> bool:
        return self._pushed.closed

    def size(self) -> int:
        """How many batches are ready."""
        if self._pass is None:
            return len(self._pushed)
        return min(self._pass.ready + (self._uploads.ready if self._uploads else 0), self._capacity)

    def capacity(self) -> int:
        return self._capacity

    def __deepcopy__(self, memo: object) -> Self:
        # Copies of a program read from the same source.
        return self


def batches_of_samples(reader: Reader, names: Sequence[str], specs: Sequence[VarSpec]) -> Reader:
    """A reader of batches, from a reader of lists of samples."""
    return lambda: (as_batch(samples, names, specs) for samples in reader())


def _are_gpus(devices: Sequence[torch.device]) -> bool:
    return bool(devices) and CPU not in devices


def _batches(reader: Reader, width: int | None) -> Iterator[Batch]:
    for items in reader():
        yield as_tensors(items, width)


def as_tensors(items: Iterable[Any], width: int | None) -> Batch:
    """A batch that stays as it is when the reader goes on to reuse its arrays."""
    items = list(items)
    if width not in (None, len(items)):
        raise FeedError(
            f"the reader gave {len(items)} items for {width} variables. "
            "If it gives lists of samples, set it as a sample list generator."
        )
    return list(map(_own_tensor, items))


def _own_tensor(item: Any) -> LoDTensor:
    if isinstance(item, LoDTensor):
        return LoDTensor.wrap(*item.value)
    tensor = LoDTensor()
    try:
        tensor.set(np.asarray(item))
    except ValueError as error:
        raise TypeError(
            f"the reader gave an item that is not an array of numbers ({error}). "
            "For sequences of different lengths, use fluid.create_lod_tensor."
        ) from None
    return tensor
