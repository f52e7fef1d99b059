"""Runs all steps of a cell in one launch, and those of its backward pass in another.

Rows are sorted by time step. A step is recorded once for each number of rows, and replayed on the
addresses of its own.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from refluid.backends.common.packing import memoized
from refluid.backends.cpu.command_buffers import record_segment
from refluid.backends.cpu.jit.launch import FLOAT_BYTES
from refluid.backends.cpu.jit.recorder import (
    Recorder,
    Recording,
    contiguous_strides,
    replay_in_turn,
)
from refluid.backends.cpu.matmul import PACKED, panels_of
from refluid.core.dispatch import KernelFunction, first_order, needs_grad
from refluid.core.forking import usable_threads
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet
from refluid.ir import NO_LOD, VarSpec
from refluid.ir.lod import Indices
from refluid.ops.control_flow.rank_tables import RankTable
from refluid.ops.control_flow.scan import Cell, Step, scan_cell

_MOST_RECORDINGS = 2048


class _Schedule(NamedTuple):
    """The first row of each step and its recording, in the order that they run."""

    starts: Indices
    recordings: list[Recording]
    rows: int


class _Call(NamedTuple):
    cell: Cell
    table: RankTable | None
    forward: _Schedule
    backward: _Schedule | None


@scan_cell.kernel()
def _scan_cell(
    inputs: list[Ragged],
    initial: list[Ragged],
    weights: list[Ragged],
    shared: list[Ragged],
    table: RankTable | None,
    *,
    cell: Cell,
    specs: Any,
) -> Any:
    tensors = [value.rows for value in (*inputs, *initial, *weights, *shared)]
    if not all(type(x) is Tensor and x.is_cpu and x.dtype is torch.float32 for x in tensors):
        return NotImplemented
    sizes = _step_sizes(inputs, initial, table)
    if not sizes or (table and any(value.lod for value in (*initial, *shared))):
        return NotImplemented
    shapes = [x.shape if table or i >= len(inputs) else x.shape[1:] for i, x in enumerate(tensors)]
    if not all(map(_has_shape, cell.step.segment.specs, shapes)):
        return NotImplemented
    starts = table.steps.offsets[:-1] if table else np.arange(len(sizes)) * sizes[0]
    starts = starts[::-1] if cell.reverse else starts
    if not (forward := _schedule(cell.step, starts, sizes)):
        return NotImplemented
    if not needs_grad(*tensors):
        results, _ = _forward(_Call(cell, table, forward, None), tensors)
    elif cell.pullback and (backward := _schedule(cell.pullback.step, starts[::-1], sizes[::-1])):
        results = _Scan.apply(_Call(cell, table, forward, backward), *tensors)
    else:
        return NotImplemented
    return [Ragged(rows, table.lod if table else NO_LOD) for rows in results]


def _step_sizes(inputs: list[Ragged], initial: list[Ragged], table: RankTable | None) -> list[int]:
    """The rows of each step. Empty if the inputs disagree, or a step would have a LoD."""
    heights = {len(value.rows) for value in initial}
    if table is None:
        (steps, rows), *others = {value.rows.shape[:2] for value in inputs}
        return [rows] * steps if rows and not others and heights <= {rows} else []
    sizes, level = table.step_sizes, table.sequences
    alike = (len(x) == level.total and lod[len(table.lod) - 1 :] == (level,) for x, lod in inputs)
    return sizes if sizes and all(alike) and all(each >= sizes[0] for each in heights) else []


def _has_shape(spec: VarSpec, shape: Sequence[int]) -> bool:
    return len(shape) == spec.rank and all(a < 0 or a == b for a, b in zip(spec.shape, shape))


def _schedule(step: Step, starts: Indices, sizes: list[int]) -> _Schedule | None:
    threads, found = usable_threads(torch.get_num_threads()), {}
    for rows in set(sizes):
        if (recording := step.recordings.get((rows, threads))) is None:
            if len(step.recordings) >= _MOST_RECORDINGS:
                step.recordings.clear()
            recording = step.recordings[rows, threads] = _record(step, rows, threads)
        if recording is NotImplemented:
            return None
        found[rows] = recording
    return _Schedule(starts, [found[rows] for rows in sizes], sum(sizes))


def _record(step: Step, rows: int, threads: int) -> Any:
    """A recording whose bases are the segment's inputs and then its outputs, or NotImplemented."""
    recorder, segment, given = Recorder(), step.segment, []
    shapes = [tuple(rows if size < 0 else size for size in each.shape) for each in segment.specs]
    packed = range(step.inputs + step.states, step.inputs + step.states + step.weights)
    for number, shape in enumerate(shapes[: segment.inputs]):
        strides = PACKED if number in packed else contiguous_strides(shape)
        given.append(recorder.block(shape, strides, torch.float32))
    try:
        results = [ref for ref, _ in record_segment(recorder, segment, list(map(Ragged, given)))]
    except (EnforceNotMet, IndexError, ValueError):
        return NotImplemented
    if [ref.shape for ref in results] != [shapes[number] for number in segment.outputs]:
        return NotImplemented
    blocks, copies = [recorder.locate(ref)[0] for ref in given], []
    for ref in results:
        block, offset, room = recorder.locate(ref)
        fills = not offset and ref.is_contiguous() and room == ref.numel() * FLOAT_BYTES
        if block in blocks or not fills:
            copies.append((recorder.empty(*ref.shape), ref))
            block = recorder.locate(copies[-1][0])[0]
        blocks.append(block)
    if copies:
        recorder.copy(copies)
    recorder.used(results)
    return recorder.finish(blocks, threads)


def _run(
    step: Step,
    schedule: _Schedule,
    inputs: Sequence[Tensor],
    states: Sequence[Tensor],
    constants: Sequence[Tensor],
) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs, and the states after the last step.

    Each of `states` is a pair, of which a step reads one and writes the other, from the first on.
    """
    segment, (starts, recordings, rows) = step.segment, schedule
    specs = [segment.specs[number] for number in segment.outputs[step.states :]]
    outputs = [inputs[0].new_empty(rows, *spec.shape[1:]) for spec in specs]
    fixed = [memoized(weight, panels_of) for weight in constants[: step.weights]]
    fixed += [x.contiguous() for x in constants[step.weights :]]
    # Each base is an address, plus so many bytes for each earlier row, and so many on odd steps.
    pairs = [(x.data_ptr(), x.numel() * FLOAT_BYTES // 2) for x in states]
    terms = [
        *((x.data_ptr(), x.numel() * FLOAT_BYTES // rows, 0) for x in inputs),
        *((first, 0, half) for first, half in pairs),
        *((x.data_ptr(), 0, 0) for x in fixed),
        *((first + half, 0, -half) for first, half in pairs),
        *((x.data_ptr(), x.numel() * FLOAT_BYTES // rows, 0) for x in outputs),
    ]
    address, per_row, when_odd = np.array(terms, np.int64).T
    bases = address + starts[:, None] * per_row
    bases[1::2] += when_odd
    replay_in_turn(recordings, bases)
    return outputs, [pair[len(starts) % 2] for pair in states]


def _by_step(x: Tensor, table: RankTable | None) -> Tensor:
    if table is None:
        return x.flatten(0, 1).contiguous()
    return x.index_select(0, torch.from_numpy(table.by_step)).contiguous()


def _as_given(rows: Tensor, call: _Call) -> Tensor:
    if call.table is None:
        return rows.unflatten(0, (len(call.forward.starts), -1))
    return rows.index_select(0, torch.from_numpy(call.table.by_sequence))


def _forward(call: _Call, tensors: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The results, and the rows that the pullback takes."""
    step = call.cell.step
    first, last = step.inputs, step.inputs + step.states
    inputs = [_by_step(x, call.table) for x in tensors[:first]]
    states = [torch.stack([x, x]).contiguous() for x in tensors[first:last]]
    outputs, _ = _run(step, call.forward, inputs, states, tensors[last:])
    return [_as_given(outputs[each], call) for each in call.cell.results], [*inputs, *outputs]


class _Scan(KernelFunction):
    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        step, pullback = call.cell.step, call.cell.pullback
        assert pullback is not None
        results, rows = _forward(call, tensors)
        ctx.call, ctx.rows, ctx.shapes = call, len(rows), [x.shape for x in tensors]
        ctx.save_for_backward(*rows, *tensors[step.inputs + step.states :])
        ctx.mark_non_differentiable(*(x for i, x in enumerate(results) if i not in pullback.seeded))
        return tuple(results)

    @staticmethod
    @first_order
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        call, saved = ctx.call, ctx.saved_tensors
        pullback, inputs = call.cell.pullback, call.cell.step.inputs
        rows = [*saved[: ctx.rows], *(_by_step(grads[i], call.table) for i in pullback.seeded)]
        constants = [Ragged(x.detach()) for x in saved[ctx.rows :]]
        found: dict[int, Tensor] = {}
        if carried := [inputs + each for each in pullback.carried]:
            # Steps only gain rows on the way back, so a sequence finds zeros at its last step.
            zeros = [rows[0].new_zeros(2, *ctx.shapes[each]) for each in carried]
            fixed = [value.rows for value in pullback.before(constants)]
            outputs, finals = _run(pullback.step, call.backward, rows, zeros, fixed)
            found.update(zip(carried, finals))
            rows += outputs
        others = pullback.after(list(map(Ragged, rows)), constants)
        for position, (grad, _) in zip(pullback.sources, others):
            found[position] = _as_given(grad, call) if position < inputs else grad
        return None, *map(found.get, range(len(ctx.shapes)))
