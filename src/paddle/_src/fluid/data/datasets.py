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

# A column for each slot, and then one of the lines' ids if they have any.
Samples = list[Column]


class DatasetBase:
    """Each line of its files is a sample, with a slot for each variable of `set_use_var`."""

    def __init__(self) -> None:
        self.filelist: list[Any] = []
        self.thread_num = 1
        self._batch_size = 32
        self._pipe_command = "cat"
        self._variables: list[Variable] = []
        self.parse_ins_id = self.parse_content = self.fea_eval = False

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

    @unsupported("set_download_cmd: refluid reads only local files")
    def set_download_cmd(self, download_cmd: str) -> None:
        """Not offered."""

    def set_fea_eval(self, record_candidate_size: int, fea_eval: bool = True) -> None:
        """Switch `slots_shuffle` on, which then draws from a pool of this many samples."""
        if fea_eval and record_candidate_size < 1:
            raise ValueError(f"record_candidate_size must be positive, not {record_candidate_size}")
        self.fea_eval, self._candidates = fea_eval, record_candidate_size

    def _read(self, path: Any) -> Iterator[Samples]:
        if not self._variables:
            raise EnforceNotMet("the data set has no slots: call set_use_var first")
        slots = [SlotSpec(var.name, var.dtype, _width(var)) for var in self._variables]
        labels = ["ins_id"] * self.parse_ins_id + ["content"] * self.parse_content
        slots[:0] = (SlotSpec(label, VarType.RAW) for label in labels)
        chunks = read_file(path, self._pipe_command, slots)
        return (each[len(labels) :] + each[: self.parse_ins_id] for each in chunks)

    def _chunks(self) -> Iterator[Samples]:
        for path in self.filelist:
            yield from self._read(path)

    def _batches(self, drop_last: bool = False) -> Iterator[list[LoDTensor]]:
        """Batches run on from one file into the next, and the last may be short."""
        size, left = self._batch_size, None
        for chunk in self._chunks():
            samples = _joined([left, chunk]) if left else chunk
            count = samples[0].samples.count
            whole = count - count % size
            for start in range(0, whole, size):
                yield self._tensors([column.between(start, start + size) for column in samples])
            left = [column.between(whole, count) for column in samples] if whole < count else None
        if left and not drop_last:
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

    def slots_shuffle(self, slots: Iterable[str]) -> None:
        if self.fea_eval:
            self.local_shuffle()


class InMemoryDataset(DatasetBase):
    """Holds its samples, which can then be shuffled. Sequences lose their zeros as they load."""

    def __init__(self) -> None:
        super().__init__()
        self._samples: Samples | None = None
        self._loading: list[Future[list[Samples]]] = []
        # What `slots_shuffle` last gave, and the samples that it started from.
        self._slots_shuffled: tuple[Samples, Samples] | None = None
        self._merge_size: int | None = None

    def set_parse_ins_id(self, parse_ins_id: bool) -> None:
        """Whether a line starts with `1` and a word that is its id."""
        self.parse_ins_id = bool(parse_ins_id)

    def set_parse_content(self, parse_content: bool) -> None:
        """Whether `1` and a word of comment come before a line's slots, after its id if any."""
        self.parse_content = bool(parse_content)

    def set_merge_by_lineid(self, merge_size: int = 2) -> None:
        """Have `global_shuffle` make one sample of the lines with the same id.

        Each slot comes from the line where it is not all zeros. An id is dropped if two lines fill
        one sequence slot, or if it has other than `merge_size` lines and that is positive.
        """
        self._merge_size, self.parse_ins_id = merge_size, True

    def slots_shuffle(self, slots: Iterable[str]) -> None:
        """Give each sample these slots of a random other, to measure how much they matter.

        It needs `set_fea_eval`, and first undoes its last call.
        """
        if not self.fea_eval or not (samples := next(self._chunks(), None)):
            return
        names, chosen = [var.name for var in self._variables], set(slots)
        if unknown := sorted(chosen.difference(names)):
            raise ValueError(f"the data set has no slot {unknown[0]!r}")
        if self._slots_shuffled and self._slots_shuffled[0] is samples:
            samples = self._slots_shuffled[1]
        count = samples[0].samples.count
        donors = np.random.choice(np.random.permutation(count)[: self._candidates], count)
        self._samples = list(samples)
        for index in map(names.index, chosen):
            self._samples[index] = samples[index].reordered(donors)
        self._slots_shuffled = self._samples, samples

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
            for index, (var, each) in enumerate(zip(self._variables, columns)):
                columns[index] = _without_zeros(each) if var.lod_level else each
            self._samples = columns

    def local_shuffle(self) -> None:
        """Shuffle with NumPy's global generator."""
        order = np.random.permutation(self.get_memory_data_size())
        if self._slots_shuffled and self._slots_shuffled[0] is self._samples:
            self._samples, original = (_reordered(each, order) for each in self._slots_shuffled)
            self._slots_shuffled = self._samples, original
        else:
            self._samples = self._samples and _reordered(self._samples, order)

    def global_shuffle(self, fleet: Any = None, thread_num: int = 12) -> None:
        """Shard the samples at random among the fleet's workers, and shuffle each shard."""
        merges = self._merge_size is not None
        if merges and 0 < len(self._samples or ()) <= len(self._variables):
            raise EnforceNotMet("call set_merge_by_lineid before load_into_memory")
        self.local_shuffle()
        if worker := fleet and fleet._role_maker._worker():
            with worker.active_group() as group:
                self._samples = _exchange(group, next(self._chunks(), self._no_samples()), merges)
            self.local_shuffle()
        if self._merge_size is not None and self._samples:
            self._samples = _merged(self._samples, self._variables, self._merge_size)
            self.local_shuffle()

    def _no_samples(self) -> Samples:
        dtypes = [var.dtype for var in self._variables] + [VarType.INT64] * self.parse_ins_id
        return [Column(np.empty(0, dtype.numpy), Level([0])) for dtype in dtypes]

    def release_memory(self) -> None:
        self._samples = self._slots_shuffled = None

    def get_memory_data_size(self, fleet: Any = None) -> int:
        """How many samples are loaded: here, or by all workers of the fleet."""
        count = self._samples[0].samples.count if self._samples else 0
        return sum(fleet._role_maker.all_gather(count)) if fleet else count

    get_shuffle_data_size = get_memory_data_size

    def set_queue_num(self, queue_num: int) -> None:
        """This only tuned the original, and has no effect."""

    def set_fleet_send_batch_size(self, fleet_send_batch_size: int = 1024) -> None:
        """This only tuned the original, and has no effect."""

    def set_fleet_send_sleep_seconds(self, fleet_send_sleep_seconds: int = 0) -> None:
        """This only tuned the original, and has no effect."""

    def _chunks(self) -> Iterator[Samples]:
        if self._samples is None:
            raise EnforceNotMet("the data set is not loaded: call load_into_memory first")
        if self._samples:
            yield self._samples


def _reordered(samples: Samples, order: np.ndarray) -> Samples:
    return [column.reordered(order) for column in samples]


def _merged(samples: Samples, variables: Sequence[Variable], size: int) -> Samples:
    """One sample for each id. See `set_merge_by_lineid`."""
    _, firsts, owners = np.unique(samples[-1].values, return_index=True, return_inverse=True)
    kept = (np.bincount(owners) == size) | (size <= 0)
    sources = []
    for var, (values, level) in zip(variables, samples):
        filled = np.unique(level.segment_ids[values != 0])
        if var.lod_level:
            kept &= np.bincount(owners[filled], minlength=len(firsts)) <= 1
        sources.append(firsts.copy())
        sources[-1][owners[filled]] = filled
    return [column.reordered(lines[kept]) for column, lines in zip(samples, [*sources, firsts])]


def _exchange(group: ProcessGroup, samples: Samples, by_id: bool) -> Samples:
    """Send each rank an equal shard of the samples, or its share of the ids. Return what came."""
    bounds = np.linspace(0, samples[0].samples.count, len(group.ranks) + 1).astype(np.int64)
    if by_id:
        ranks = samples[-1].values % len(group.ranks)
        samples = _reordered(samples, ranks.argsort())
        bounds = Level.from_lengths(np.bincount(ranks, minlength=len(group.ranks))).offsets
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
    """Makes the data sets of files that `Executor.train_from_dataset` reads."""

    def create_dataset(self, datafeed_class: str = "QueueDataset") -> DatasetBase:
        """A new QueueDataset or InMemoryDataset."""
        kinds = {"QueueDataset": QueueDataset, "InMemoryDataset": InMemoryDataset}
        if datafeed_class not in kinds:
            hint = near_match(datafeed_class, kinds)
            raise ValueError(f"refluid has no data set of the kind {datafeed_class!r}.{hint}")
        return kinds[datafeed_class]()
