"""Data sets of MultiSlot files: streamed, or held in memory."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from paddle._src.fluid.data.slot_files import read_file
from paddle._src.fluid.framework import Variable
from paddle._src.refusals import unsupported
from refluid.errors import EnforceNotMet, FeedError, near_match
from refluid.formats.multi_slot import Column, SlotSpec
from refluid.ir import NO_LOD, Level, LoD, VarType
from refluid.runtime import LoDTensor
from refluid.runtime.distributed.rendezvous import ProcessGroup

# A column for each slot.
Samples = list[Column]


class DatasetBase:
    """Each line of its files is a sample, with a slot for each variable of `set_use_var`."""

    def __init__(self) -> None:
        self.filelist: list[Any] = []
        self.thread_num = 1
        self._batch_size = 32
        self._pipe_command = "cat"
        self._variables: list[Variable] = []

    def set_filelist(self, filelist: Sequence[Any]) -> None:
        if isinstance(filelist, str | bytes):
            raise TypeError("set_filelist takes a list of file names")
        self.filelist = list(filelist)

    def set_pipe_command(self, pipe_command: str) -> None:
        """A shell command that reads one of the files as its input, and prints MultiSlot text."""
        self._pipe_command = pipe_command

    def set_batch_size(self, batch_size: int) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        self._batch_size = batch_size

    def set_thread(self, thread_num: int) -> None:
        """How many files are loaded into memory at once. Training is one pass, in order."""
        self.thread_num = thread_num

    def set_use_var(self, var_list: Iterable[Variable]) -> None:
        """The variables that the slots fill, in their order on a line."""
        variables = list(var_list)
        for var in variables:
            if var.dtype not in (VarType.FP32, VarType.INT64):
                raise ValueError(f"a slot is float32 or int64, but {var.name!r} is {var.spec}")
        self._variables = variables

    @unsupported("set_hdfs_config: refluid reads only local files")
    def set_hdfs_config(self, fs_name: str, fs_ugi: str) -> None:
        """Not offered."""

    def _read(self, path: Any) -> Iterator[Samples]:
        if not self._variables:
            raise EnforceNotMet("the data set has no slots: call set_use_var first")
        slots = [SlotSpec(var.name, var.dtype, _width(var)) for var in self._variables]
        return read_file(path, self._pipe_command, slots)

    def _chunks(self) -> Iterator[Samples]:
        for path in self.filelist:
            yield from self._read(path)

    def _batches(self) -> Iterator[list[LoDTensor]]:
        """Batches run on from one file into the next, and the last may be short."""
        size, left = self._batch_size, None
        for chunk in self._chunks():
            samples = _joined([left, chunk]) if left else chunk
            count = samples[0].samples.count
            whole = count - count % size
            for start in range(0, whole, size):
                yield self._tensors([column.between(start, start + size) for column in samples])
            left = [column.between(whole, count) for column in samples] if whole < count else None
        if left:
            yield self._tensors(left)

    def _tensors(self, samples: Samples) -> list[LoDTensor]:
        return list(map(_tensor, self._variables, samples))


def _joined(chunks: Sequence[Samples]) -> Samples:
    return [Column.joined(parts) for parts in zip(*chunks)]


def _width(var: Variable) -> int:
    return 1 if var.lod_level else math.prod(size for size in var.shape[1:] if size > 0)


def _tensor(var: Variable, column: Column) -> LoDTensor:
    values, samples = column
    shape = (-1, 1) if var.lod_level else var.shape
    if not var.lod_level and len(values) % math.prod(size for size in shape if size > 0):
        lengths = np.unique(samples.lengths).tolist()
        raise FeedError(f"the slot {var.name!r} is {var.spec}, but has {lengths} numbers a line")
    tensor = LoDTensor()
    tensor.set(values.reshape(-1, *(abs(size) for size in shape[1:])))
    # A dense slot of single numbers keeps its lines as sequences too.
    tensor.assign(tensor.value.rows, LoD([samples]) if tensor.shape()[0] == len(values) else NO_LOD)
    return tensor


class QueueDataset(DatasetBase):
    """Reads its files as training goes."""

    @unsupported("a QueueDataset cannot be shuffled: use an InMemoryDataset")
    def local_shuffle(self) -> None:
        """Not offered."""

    def global_shuffle(self, fleet: Any = None) -> None:
        self.local_shuffle()


class InMemoryDataset(DatasetBase):
    """Holds its samples, which can then be shuffled. Sequences lose their zeros as they load."""

    def __init__(self) -> None:
        super().__init__()
        self._samples: Samples | None = None
        self._loading: list[Future[list[Samples]]] = []

    def load_into_memory(self) -> None:
        self.preload_into_memory()
        self.wait_preload_done()

    def preload_into_memory(self, thread_num: int | None = None) -> None:
        """Start loading, which `wait_preload_done` completes."""
        pool = ThreadPoolExecutor(max(thread_num or self.thread_num, 1))
        self._loading = [pool.submit(list, self._read(path)) for path in self.filelist]
        pool.shutdown(wait=False)

    def wait_preload_done(self) -> None:
        loading, self._loading = self._loading, []
        try:
            columns = _joined([chunk for file in loading for chunk in file.result()])
        finally:
            for file in loading:
                file.cancel()
        if loading or self._samples is None:
            pairs = zip(self._variables, columns)
            self._samples = [_without_zeros(each) if var.lod_level else each for var, each in pairs]

    def local_shuffle(self) -> None:
        """Shuffle with NumPy's global generator."""
        order = np.random.permutation(self.get_memory_data_size())
        self._samples = self._samples and [column.reordered(order) for column in self._samples]

    def global_shuffle(self, fleet: Any = None, thread_num: int = 12) -> None:
        """Shard the samples at random among the fleet's workers, and shuffle each shard."""
        self.local_shuffle()
        if worker := fleet and fleet._role_maker._worker():
            with worker.active_group() as group:
                self._samples = _exchange(group, next(self._chunks(), self._no_samples()))
            self.local_shuffle()

    def _no_samples(self) -> Samples:
        return [Column(np.empty(0, var.dtype.numpy), Level([0])) for var in self._variables]

    def release_memory(self) -> None:
        self._samples = None

    def get_memory_data_size(self, fleet: Any = None) -> int:
        """How many samples are loaded: here, or by all workers of the fleet."""
        count = self._samples[0].samples.count if self._samples else 0
        return sum(fleet._role_maker.all_gather(count)) if fleet else count

    get_shuffle_data_size = get_memory_data_size

    def set_queue_num(self, queue_num: int) -> None:
        """This only tuned the original, and has no effect."""

    def _chunks(self) -> Iterator[Samples]:
        if self._samples is None:
            raise EnforceNotMet("the data set is not loaded: call load_into_memory first")
        if self._samples:
            yield self._samples


def _exchange(group: ProcessGroup, samples: Samples) -> Samples:
    """Send an equal shard of the samples to each rank, and return those received."""
    bounds = np.linspace(0, samples[0].samples.count, len(group.ranks) + 1).astype(np.int64)
    received = []
    for values, level in samples:
        lengths = group.all_to_all(torch.tensor(level.lengths), np.diff(bounds).tolist())
        numbers = group.all_to_all(torch.tensor(values), np.diff(level.offsets[bounds]).tolist())
        received.append(Column(numbers.numpy(), Level.from_lengths(lengths.numpy())))
    return received


def _without_zeros(column: Column) -> Column:
    """A sequence of nothing but zeros keeps one."""
    values, samples = column
    kept = np.abs(values) >= 1e-6 if values.dtype.kind == "f" else values != 0
    if kept.all():
        return column
    lengths = np.add.reduceat(kept, samples.offsets[:-1], dtype=np.int64)
    values = values * kept
    kept[samples.offsets[:-1][lengths == 0]] = True
    return Column(values[kept], Level.from_lengths(np.maximum(lengths, 1)))


class DatasetFactory:
    def create_dataset(self, datafeed_class: str = "QueueDataset") -> DatasetBase:
        """A new QueueDataset or InMemoryDataset."""
        kinds = {"QueueDataset": QueueDataset, "InMemoryDataset": InMemoryDataset}
        if datafeed_class not in kinds:
            hint = near_match(datafeed_class, kinds)
            raise ValueError(f"refluid has no data set of the kind {datafeed_class!r}.{hint}")
        return kinds[datafeed_class]()
