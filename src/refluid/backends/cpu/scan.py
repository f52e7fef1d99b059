"""Runs all steps of a cell in one launch, and those of its backward pass in another.

Rows are sorted by time step. A step is recorded once for each number of rows, and replayed on the
addresses of its own. Threads take lanes of sequences through all steps, or else share each step.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from refluid.backends.common.packing import memoized
from refluid.backends.cpu.attention import LONGEST_SPAN
from refluid.backends.cpu.command_buffers import record_segment
from refluid.backends.cpu.jit.launch import threads_for
from refluid.backends.cpu.jit.recorder import (
    Recorder,
    Recording,
    contiguous_strides,
    replay_in_turn,
)
from refluid.backends.cpu.matmul import PACKED, panels_of
from refluid.core.dispatch import KernelFunction, first_order, needs_grad
from refluid.core.forking import usable_threads
from refluid.core.values import TORCH_DTYPES, Ragged
from refluid.errors import EnforceNotMet
from refluid.ir import NO_LOD, VarSpec
from refluid.ir.lod import Indices
from refluid.ops.autodiff.tape import run_tape
from refluid.ops.control_flow.rank_tables import RankTable
from refluid.ops.control_flow.scan import Cell, Step, scan_cell

_MOST_RECORDINGS = 2048
_CACHED_WEIGHTS = 2**18  # floats that a core's own cache holds
_ROWS_TO_STREAM = 8  # that keep a core busy while it reads weights from further away


class _Schedule(NamedTuple):
    """The replays, lane after lane. Of each: its lane, its step and its first row in that step."""

    lanes: Indices
    steps: Indices
    firsts: Indices
    recordings: list[Recording]
    # The first row and the rows of each step, in the order that they run.
    starts: Indices
    sizes: Indices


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
    if not all(type(x) is Tensor and x.is_cpu for x in tensors):
        return NotImplemented
    sizes = _step_sizes(inputs, initial, table)
    if not sizes or (table and any(value.lod for value in initial)):
        return NotImplemented
    shapes = [x.shape if table or i >= len(inputs) else x.shape[1:] for i, x in enumerate(tensors)]
    if not all(map(_has_type, cell.specs, tensors, shapes)):
        return NotImplemented
    # Only the sequences that are attended to have a LoD.
    for spec, (_, lod) in zip(reversed(cell.specs), reversed(shared)):
        if table and lod and (spec.shape[0] >= 0 or lod.innermost.longest > LONGEST_SPAN):
            return NotImplemented
    starts = table.steps.offsets[:-1] if table else np.arange(len(sizes)) * sizes[0]
    starts = starts[::-1] if cell.reverse else starts
    heights = np.array(sizes)
    cuts = _lane_cuts(heights, sum(value.rows.numel() for value in weights))
    if not (forward := _schedule(cell.step, starts, heights, cuts)):
        return NotImplemented
    if not needs_grad(*tensors):
        results, _ = _forward(_Call(cell, table, forward, None), tensors)
    elif cell.pullback and (
        backward := _schedule(cell.pullback.step, starts[::-1], heights[::-1], cuts)
    ):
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


def _has_type(spec: VarSpec, x: Tensor, shape: Sequence[int]) -> bool:
    fits = len(shape) == spec.rank and all(a < 0 or a == b for a, b in zip(spec.shape, shape))
    return fits and x.dtype is TORCH_DTYPES[spec.dtype]


def _lane_cuts(sizes: Indices, weights: int) -> Indices:
    """Ranges of the sequences, longest first, that take about equally long."""
    rows, count = int(sizes.sum()), int(sizes[0])
    parts = min(usable_threads(threads_for(rows * weights)), count)
    waits = weights > _CACHED_WEIGHTS and rows < _ROWS_TO_STREAM * parts * len(sizes)
    if parts == 1 or waits:
        return np.array([0, count])
    lengths = np.bincount(sizes)[:0:-1].cumsum()[::-1]
    middles, share = lengths.cumsum() - lengths / 2, rows / parts
    return np.array(sorted({0, *middles.searchsorted(np.arange(1, parts) * share).tolist(), count}))


def _schedule(step: Step, starts: Indices, sizes: Indices, cuts: Indices) -> _Schedule | None:
    heights = np.minimum(sizes, cuts[1:, None]) - cuts[:-1, None]
    lanes, steps = np.nonzero(heights > 0)
    taken = heights[lanes, steps].tolist()
    threads, found = usable_threads(torch.get_num_threads()), {}
    for rows in set(taken):
        if (recording := step.recordings.get((rows, threads))) is None:
            if len(step.recordings) >= _MOST_RECORDINGS:
                step.recordings.clear()
            recording = step.recordings[rows, threads] = _record(step, rows, threads)
        if recording is NotImplemented:
            return None
        found[rows] = recording
    return _Schedule(lanes, steps, cuts[lanes], [found[rows] for rows in taken], starts, sizes)


def _record(step: Step, rows: int, threads: int) -> Any:
    """A recording whose bases are the segment's inputs and then its outputs, or NotImplemented."""
    recorder, segment, given = Recorder(), step.segment, []
    shapes = [tuple(rows if size < 0 else size for size in each.shape) for each in segment.specs]
    packed = range(step.inputs + step.states, step.inputs + step.states + step.weights)
    for number, shape in enumerate(shapes[: segment.inputs]):
        strides = PACKED if number in packed else contiguous_strides(shape)
        given.append(recorder.block(shape, strides, TORCH_DTYPES[segment.specs[number].dtype]))
    try:
        results = [ref for ref, _ in record_segment(recorder, segment, list(map(Ragged, given)))]
    except (EnforceNotMet, IndexError, ValueError):
        return NotImplemented
    if [ref.shape for ref in results] != [shapes[number] for number in segment.outputs]:
        return NotImplemented
    blocks, copies = [recorder.locate(ref)[0] for ref in given], []
    for ref in results:
        block, offset, room = recorder.locate(ref)
        fills = not offset and ref.is_contiguous() and room == ref.numel() * ref.dtype.itemsize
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
    segment, (lanes, steps, firsts, recordings, starts, sizes) = step.segment, schedule
    rows = int(sizes.sum())
    specs = [segment.specs[number] for number in segment.outputs[step.states :]]
    outputs = [torch.empty(rows, *x.shape[1:], dtype=torch.float32, device="cpu") for x in specs]
    constants = [rows for rows, _ in step.before(list(map(Ragged, constants)))]
    fixed = [memoized(weight, panels_of) for weight in constants[: step.weights]]
    fixed += [x.contiguous() for x in constants[step.weights :]]
    # Each base is an address, plus so many bytes for each row before its step, for each row
    # before it in that step, and on odd steps.
    pairs = [(x.data_ptr(), x.nbytes // 2 // x.shape[1], x.nbytes // 2) for x in states]
    terms = [
        *((x.data_ptr(), x.nbytes // rows, x.nbytes // rows, 0) for x in inputs),
        *((first, 0, row, half) for first, row, half in pairs),
        *((x.data_ptr(), 0, 0, 0) for x in fixed),
        *((first + half, 0, row, -half) for first, row, half in pairs),
        *((x.data_ptr(), x.nbytes // rows, x.nbytes // rows, 0) for x in outputs),
    ]
    factors = np.array([np.ones_like(steps), starts[steps], firsts, steps & 1])
    replay_in_turn(recordings, factors.T @ np.array(terms, np.int64).T, lanes)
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
        pullback = call.cell.pullback
        assert pullback is not None
        results, rows = _forward(call, tensors)
        ctx.call, ctx.rows = call, len(rows)
        ctx.save_for_backward(*rows, *tensors[call.cell.step.inputs :])
        ctx.mark_non_differentiable(*(x for i, x in enumerate(results) if i not in pullback.seeded))
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    @first_order
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        call, saved = ctx.call, [x.detach() for x in ctx.saved_tensors]
        inputs, rows = call.cell.step.inputs, saved[: ctx.rows]
        tensors = [*rows[:inputs], *saved[ctx.rows :]]
        seeds = {i: _by_step(grad, call.table) for i, grad in enumerate(grads) if grad is not None}
        found = _backward(call, tensors, rows, seeds)
        # Zeros stand for the gradients of what nothing reads, such as a memory's last value, and
        # turn into NaN where a derivative is infinite.
        if any(math.isnan(grad.sum()) for grad in found.values()):
            found = _backward_on_tape(call, tensors, list(found), seeds)
        found = {i: _as_given(grad, call) if i < inputs else grad for i, grad in found.items()}
        return None, *map(found.get, range(len(tensors)))


def _backward(
    call: _Call, tensors: list[Tensor], rows: list[Tensor], seeds: dict[int, Tensor]
) -> dict[int, Tensor]:
    """The gradients, by their positions among the tensors. All rows are sorted by step."""
    step, pullback = call.cell.step, call.cell.pullback
    assert pullback and call.backward
    results = {i: rows[step.inputs + call.cell.results[i]] for i in pullback.seeded}
    rows = [*rows, *(seeds[i] if i in seeds else torch.zeros_like(x) for i, x in results.items())]
    constants, found = tensors[step.inputs + step.states :], dict[int, Tensor]()
    if carried := [step.inputs + each for each in pullback.carried]:
        # Steps only gain rows on the way back, so a sequence finds zeros at its last step.
        zeros = [tensors[each].new_zeros(2, *tensors[each].shape) for each in carried]
        outputs, finals = _run(pullback.step, call.backward, rows, zeros, constants)
        found.update(zip(carried, finals))
        rows += outputs
    others = pullback.after(list(map(Ragged, rows)), list(map(Ragged, constants)))
    return found | {position: grad for position, (grad, _) in zip(pullback.sources, others)}


@torch.enable_grad()
def _backward_on_tape(
    call: _Call, tensors: list[Tensor], wanted: list[int], seeds: dict[int, Tensor]
) -> dict[int, Any]:
    """The same, from the steps done again one by one."""
    step, pullback = call.cell.step, call.cell.pullback
    assert pullback is not None
    sources: list[Any] = [tensors[each].requires_grad_() for each in wanted]
    first, last = step.inputs, step.inputs + step.states
    states, targets, weights = tensors[first:last], list[Tensor](), list[Tensor | None]()
    for start, size in zip(call.forward.starts.tolist(), call.forward.sizes.tolist()):
        given = [*(x.narrow(0, start, size) for x in tensors[:first]), *(x[:size] for x in states)]
        made = [x for x, _ in pullback.taped_step(list(map(Ragged, [*given, *tensors[last:]])))]
        states = made[: step.states]
        targets += (made[step.states + each] for each in seeds)
        weights += (seed.narrow(0, start, size) for seed in seeds.values())
    sparse = [False] * len(wanted)
    grads = run_tape(
        targets, weights, sources, None, sparse=sparse, keep_tape=False, differentiated=False
    )
    return dict(zip(wanted, grads))
