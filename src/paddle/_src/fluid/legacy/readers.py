"""The reader layers of 2018. They start by themselves, and `reset()` takes them back."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from paddle._src.fluid.data.batch_source import Batch, BatchSource, as_tensors
from paddle._src.fluid.execution.executor import Executor
from paddle._src.fluid.framework import (
    Program,
    Variable,
    default_main_program,
    program_guard,
    unique_name,
)
from paddle._src.fluid.layers.arguments import check_kind
from paddle._src.fluid.layers.readers import ReaderVariable, declared_reads
from paddle._src.reader import decorator
from paddle._src.reader.batch import batch as in_lists
from paddle._src.reader.types import Reader
from refluid.errors import EnforceNotMet, EOFException, FeedError
from refluid.formats.folder import open_saved
from refluid.formats.paths import StrPath
from refluid.formats.recordio import read_batches
from refluid.ir import LoD, VarSpec, VarType
from refluid.runtime import LoDTensor, Scope
from refluid.runtime.places import CPUPlace

__all__ = [
    "Preprocessor",
    "batch",
    "open_files",
    "open_recordio_file",
    "random_data_generator",
    "shuffle",
]

Shapes = Sequence[Sequence[int]]
_READ_AHEAD = 4


class NoNextData(EOFException, EnforceNotMet):
    """The end of a pass. Until July 2018, scripts caught EnforceNotMet and checked its message."""

    message = "There is no next data."


class _Source(BatchSource):
    def take(self, count: int, devices: Sequence[torch.device] = ()) -> list[Batch]:
        batches = super().take(count, devices)
        if len(batches) < count:
            raise NoNextData(NoNextData.message)
        return batches


def _variable(name: str, reads: Sequence[VarSpec], reader: Reader) -> ReaderVariable:
    return ReaderVariable(name, reads, _Source(len(reads), _READ_AHEAD, reader, automatic=True))


def open_recordio_file(
    filename: StrPath,
    shapes: Shapes,
    lod_levels: Sequence[int],
    dtypes: Sequence[Any],
    pass_num: int = 1,
    for_parallel: bool = True,
) -> ReaderVariable:
    """A reader of the batches in the RecordIO file `filename`, `pass_num` times over.

    The other arguments are as in `open_files`.
    """
    return open_files([filename], shapes, lod_levels, dtypes, pass_num=pass_num)


def open_files(
    filenames: StrPath | Sequence[StrPath],
    shapes: Shapes,
    lod_levels: Sequence[int],
    dtypes: Sequence[Any],
    thread_num: int | None = None,
    buffer_size: int | None = None,
    pass_num: int = 1,
    for_parallel: bool = True,
    is_test: bool | None = None,
) -> ReaderVariable:
    """A reader of RecordIO files, one after another whatever `thread_num` says.

    Args:
        filenames: A path, or a list of them.
        shapes, lod_levels, dtypes: One for each tensor of a stored batch.
        pass_num: How many times to go through the files.
        buffer_size, for_parallel, is_test: Have no effect.
    """
    listed: Any = [filenames] if isinstance(filenames, str | os.PathLike) else filenames
    paths = [Path(name).absolute() for name in listed]
    reads = declared_reads(shapes, dtypes, lod_levels)

    def batches() -> Iterator[Batch]:
        for _ in range(max(pass_num, 1)):
            for path in paths:
                yield from _stored_batches(path, len(reads))

    return _variable(unique_name.generate("multi_file_reader"), reads, batches)


def _stored_batches(path: Path, width: int) -> Iterator[Batch]:
    real = path.resolve()
    with open_saved(real.parent, real.name) as file:
        for tensors in read_batches(file, str(path)):
            if len(tensors) != width:
                raise FeedError(f"{path} has {len(tensors)} tensors a batch, not {width}")
            yield [LoDTensor.wrap(torch.from_numpy(array), lod) for array, lod in tensors]


def random_data_generator(
    low: float, high: float, shapes: Shapes, lod_levels: Sequence[int], for_parallel: bool = True
) -> ReaderVariable:
    """An endless reader of uniform float32. The program's `random_seed` makes it repeatable.

    Args:
        low, high: The range of the values.
        shapes, lod_levels: One for each tensor. No size may be -1.
        for_parallel: Has no effect.
    """
    reads = declared_reads(shapes, ["float32"] * len(shapes), lod_levels)
    if low > high or any(size < 0 for spec in reads for size in spec.shape):
        raise ValueError("random_data_generator needs low <= high, and shapes without -1")
    rng = np.random.default_rng(abs(default_main_program().random_seed) or None)

    def batches() -> Iterator[list[np.ndarray]]:
        while True:
            yield [rng.uniform(low, high, spec.shape).astype(np.float32) for spec in reads]

    return _variable(unique_name.generate("random_data_generator"), reads, batches)


def _batches_of(layer: str, reader: Variable) -> Callable[[], Iterator[Batch]]:
    """A new pass over a reader variable's data, apart from the variable's own."""
    check_kind(layer, "reader", reader, VarType.READER)
    source, width = reader.ir.source, len(reader.ir.reads)

    def batches() -> Iterator[Batch]:
        if source.reader is None:
            raise EnforceNotMet(f"{layer}: its reader has no data: give it a generator first")
        return (as_tensors(items, width) for items in source.reader())

    return batches


def shuffle(reader: Variable, buffer_size: int) -> ReaderVariable:
    """A reader that shuffles each run of `buffer_size` items.

    Args:
        reader: A reader variable, as from `open_files`.
    """
    shuffled = decorator.shuffle(_batches_of("shuffle", reader), int(buffer_size))
    return _variable(unique_name.generate("create_shuffle_reader"), reader.ir.reads, shuffled)


def batch(reader: Variable, batch_size: int) -> ReaderVariable:
    """A reader that joins `batch_size` items along their first axis. The last may have fewer.

    Args:
        reader: A reader variable, as from `open_files`.
    """
    groups = in_lists(_batches_of("batch", reader), int(batch_size))
    reads = [spec.with_shape(-1, *spec.shape[1:]) for spec in reader.ir.reads]

    def batches() -> Iterator[Batch]:
        return (list(map(_joined, zip(*group))) for group in groups())

    return _variable(unique_name.generate("create_batch_reader"), reads, batches)


def _joined(parts: Sequence[LoDTensor]) -> LoDTensor:
    arrays, lods = [np.asarray(part) for part in parts], [part.value.lod for part in parts]
    if len({(each.shape[1:], each.dtype, len(lod)) for each, lod in zip(arrays, lods)}) > 1:
        raise FeedError("batch: the items differ in dtype, in LoD level or after their first axis")
    return LoDTensor.wrap(torch.from_numpy(np.concatenate(arrays)), LoD.concat(lods))


class Preprocessor:
    """A reader whose batches first pass through the layers in `block()`, on the CPU.

    There, `inputs()` gives the variables of the old `reader`, and `outputs(...)` takes the new
    one's. Calling the object then gives the new reader.
    """

    def __init__(self, reader: Variable, name: str | None = None) -> None:
        self._batches = _batches_of("Preprocessor", reader)
        self._reads = reader.ir.reads
        self._name = name or unique_name.generate("create_custom_reader")
        self._body, self._startup = Program(), Program()
        self._body.random_seed = default_main_program().random_seed
        self._inputs: list[Variable] = []
        self._outputs: list[Variable] = []

    @contextmanager
    def block(self) -> Iterator[None]:
        with program_guard(self._body, self._startup):
            yield
        self._require_complete()

    def inputs(self) -> list[Variable]:
        """A variable for each tensor that the reader gives."""
        self._require_open("inputs")
        self._inputs = [
            self._body.global_block().create_var(
                name=unique_name.generate("preprocessor_source"),
                shape=spec.shape,
                dtype=spec.dtype,
                lod_level=spec.lod_level,
            )
            for spec in self._reads
        ]
        return list(self._inputs)

    def outputs(self, *outs: Variable) -> None:
        """Say what the new reader gives."""
        self._require_open("outputs")
        self._outputs = list(outs)

    def __call__(self) -> ReaderVariable:
        self._require_complete()
        executor, scope = Executor(CPUPlace()), Scope()
        executor.run(self._startup, scope=scope)

        def batches() -> Iterator[Batch]:
            for tensors in self._batches():
                feed = {var.name: tensor for var, tensor in zip(self._inputs, tensors)}
                yield executor.run(self._body, feed, self._outputs, scope=scope, return_numpy=False)

        return _variable(self._name, [var.spec for var in self._outputs], batches)

    def _require_open(self, method: str) -> None:
        if default_main_program() is not self._body:
            raise RuntimeError(f"Preprocessor.{method}() belongs inside its block()")

    def _require_complete(self) -> None:
        if not (self._inputs and self._outputs):
            raise RuntimeError("a Preprocessor's block() must call inputs() and outputs()")
