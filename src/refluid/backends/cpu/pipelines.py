"""Frozen layers run back to back on bare memory.

On a small batch, checking and allocating between layers takes as long as their arithmetic. A stage
is checked once, when it is made, and no tensor is made until the pipeline's result.
"""

import ctypes
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import (
    ALIGNMENT,
    FLOAT_BYTES,
    MOST_KEPT,
    Buffer,
    NativeRoutine,
    even_spans,
    launch,
    padded,
    threads_for,
)
from refluid.core.dispatch import needs_grad
from refluid.core.primitive import apply_rule
from refluid.core.values import Ragged
from refluid.ir import Level, VarSpec, VarType
from refluid.ops.nn.embedding import lookup_table, lookup_table_v2
from refluid.ops.rnn.pipelines import FrozenLayer, make_pipeline, run_pipeline

_LOOK_UP = NativeRoutine("tables.look_up")
_MOST_KNOWN = 1024
_memory = Buffer()


class PipelineStage(NamedTuple):
    """A layer that gives a row for each row that it reads."""

    # Its native calls, from a level and four addresses: the rows to read, the rows to write, spare
    # memory, and a word to set if the input is bad.
    chains: Callable[[Level, int, int, int, int], list[bytes]]
    row: tuple[int, ...]  # the shape of a row that it reads
    width: int  # of a row that it writes
    spare: int = 0  # floats for each row
    scratch: int = 0  # extra floats for each thread
    reads: torch.dtype = torch.float32
    writes: torch.dtype = torch.float32


class _Calls(NamedTuple):
    """A pipeline's work on one level, in one block of memory."""

    launches: list[tuple[list[bytes], int]]
    level: Level  # The calls hold its address.
    refused: ctypes.c_int64
    result: int


class Pipeline:
    """Stages, each reading the one before. Threads may share one."""

    def __init__(self, stages: Sequence[PipelineStage]) -> None:
        self._stages = stages
        # Two floats make room for an id or a tag.
        self._widest = max(2, *stages[0].row, *(stage.width for stage in stages))
        self._spare = max(stage.spare for stage in stages)
        self._known: dict[tuple[int, int, int], _Calls] = {}

    def run(self, x: Tensor, level: Level) -> Tensor | None:
        """The last stage's rows. None if the input is large, bad or on the tape."""
        first, last, rows = self._stages[0], self._stages[-1], level.total
        floats = 2 * padded(rows * self._widest) + ALIGNMENT + rows * self._spare
        fits = x.dtype is first.reads and x.shape == (rows, *first.row)
        if not (fits and rows and floats <= MOST_KEPT) or needs_grad(x):
            return None
        x, memory = x.contiguous(), _memory.reserve(floats)
        launches, _level, refused, result = self._calls(level, memory)
        ctypes.memmove(memory, x.data_ptr(), x.nbytes)
        refused.value = 0
        for chains, scratch in launches:
            launch(chains, scratch)
            if refused:
                return None
        out = x.new_empty(rows, last.width, dtype=last.writes)
        ctypes.memmove(out.data_ptr(), result, out.nbytes)
        return out

    def _calls(self, level: Level, memory: int) -> _Calls:
        """The calls for a single sequence depend only on its length, so they are kept."""
        if level.count != 1:
            return self._encode(level, memory)
        key = level.total, memory, torch.get_num_threads()
        if (calls := self._known.get(key)) is None:
            if len(self._known) >= _MOST_KNOWN:
                self._known.clear()
            calls = self._known[key] = self._encode(level, memory)
        return calls

    def _encode(self, level: Level, memory: int) -> _Calls:
        """Memory holds two sets of rows that the stages write alternately, the flag, then spare."""
        size = padded(level.total * self._widest) * FLOAT_BYTES
        source, target, flag = memory, memory + size, memory + 2 * size
        spare, launches = flag + ALIGNMENT * FLOAT_BYTES, []
        for stage in self._stages:
            launches.append((stage.chains(level, source, target, spare, flag), stage.scratch))
            source, target = target, source
        return _Calls(launches, level, ctypes.c_int64.from_address(flag), source)


@make_pipeline.kernel("cpu", torch.float32)
def _make_pipeline(weights: Sequence[Tensor], *, layers: Sequence[FrozenLayer]) -> Pipeline | None:
    """None unless every stage can be made, and writes what the next one reads."""

    def filled(argument: Any) -> Any:
        if isinstance(argument, list):
            return list(map(filled, argument))
        return weights[argument] if isinstance(argument, int) else argument

    stages = [
        op.stage_rule and apply_rule(op.stage_rule.make, list(map(filled, inputs)), attrs)
        for op, inputs, attrs in layers
    ]
    made = [stage for stage in stages if stage]
    joined = all(
        after.row == (before.width,) and before.writes is after.reads is torch.float32
        for before, after in pairwise(made)
    )
    return Pipeline(made) if joined and len(made) == len(stages) else None


@run_pipeline.kernel("cpu", exempt=["Pipeline"])
def _run_pipeline(x: Ragged, pipeline: Pipeline | None, *, result: VarSpec) -> Tensor | None:
    return pipeline.run(x.rows, x.lod.innermost) if pipeline and x.lod else None


def _has_long_ids(table: VarSpec, ids: VarSpec) -> bool:
    return ids.dtype is VarType.INT64


@lookup_table.stage(when=_has_long_ids)
def _lookup_table_stage(
    table: Tensor, *, padding_idx: int, skip_minus_one: bool
) -> PipelineStage | None:
    return _lookup_stage(table, (1,), padding_idx, skip_minus_one)


@lookup_table_v2.stage(when=_has_long_ids)
def _lookup_table_v2_stage(
    table: Tensor, ids: VarSpec, *, padding_idx: int
) -> PipelineStage | None:
    return _lookup_stage(table, () if ids.rank == 1 else (1,), padding_idx, False)


def _lookup_stage(
    table: Tensor, id_shape: tuple[int, ...], padding_id: int, skip_minus_one: bool
) -> PipelineStage | None:
    """A row of input holds one id."""
    if table.ndim != 2 or not table.numel():
        return None
    table = table.contiguous()
    height, width = table.shape

    def chains(level: Level, ids: int, target: int, _spare: int, refused: int) -> list[bytes]:
        rest = ids, target, table.data_ptr(), height, width, padding_id, skip_minus_one, refused
        spans = even_spans(level.total, threads_for(level.total * width))
        return [_LOOK_UP.call(*span, *rest) for span in spans]

    return PipelineStage(chains, id_shape, width, reads=torch.int64)
