"""What the kernels of the GRU and the LSTM share.

Each thread takes a direction, or a range of its sequences, through the input projection and every
time step.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refluid.backends.common.packing import memoized
from refluid.backends.cpu.jit.launch import (
    FLOAT_BYTES,
    MOST_KEPT,
    ROW_TILE,
    Buffer,
    NativeRoutine,
    address,
    contiguous,
    even_spans,
    launch,
    padded,
    share_sequences,
    threads_for,
)
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.backends.cpu.matmul import MULTIPLY, blocks, operand, pack_matrices, strided
from refluid.core.dispatch import first_order, needs_grad
from refluid.ir import Level
from refluid.ops.rnn.directions import Direction


class RecurrentCell(NamedTuple):
    """A kind of recurrence."""

    forward: NativeRoutine
    backward: NativeRoutine
    blocks: tuple[int, ...]  # the widths, in gates, of the matrices that its weight holds, in order
    states: int
    activations: tuple[str, ...]  # the only ones that its routines apply
    check: Callable[[Tensor, Direction, Level], None]

    def matrices(self, weight: Tensor) -> list[Tensor]:
        size = weight.shape[0]
        if len(self.blocks) == 1:
            return [weight]
        parts = weight.reshape(-1).split_with_sizes([n * size * size for n in self.blocks])
        return [part.view(size, gates * size) for part, gates in zip(parts, self.blocks)]

    def panels(self, weight: Tensor) -> Tensor:
        return pack_matrices(self.matrices(weight))


TENSOR_FIELDS = 6  # the leading fields of a Direction
_WEIGHTS = "weight", "input_weight"

_inputs = Buffer()  # for projected inputs


def recur(
    cell: RecurrentCell, x: Tensor, directions: Sequence[Direction], level: Level
) -> Sequence[Tensor] | None:
    """Each state, by row and side by side. None if the directions need the reference."""
    if not _suits(cell, x, directions, level) or not x.numel():
        return None
    slots: list[Any] = [tensor for direction in directions for tensor in direction[:TENSOR_FIELDS]]
    if needs_grad(x, *slots):
        return _Recurrence.apply(cell, directions, level, x, *slots)
    return _Layer(cell, directions, x.shape[1]).run(x, level)


def record_recurrence(
    recorder: Recorder, cell: RecurrentCell, x: Any, given: Sequence[Any], level: Level
) -> list[Ref] | None:
    """`recur` as a command, for directions that hold Refs and whose weights are frozen."""
    directions = [
        each._replace(
            **{name: ref.tensor for name in _WEIGHTS if (ref := getattr(each, name)) is not None}
        )
        for each in given
    ]
    x = x.reshape(len(x), x.numel() // len(x))
    if not _suits(cell, x, directions, level):
        return None
    layer, count = _Layer(cell, directions, x.shape[1]), len(directions)
    states = [recorder.empty(level.total, count * layer.size) for _ in range(cell.states)]
    inputs = recorder.empty(count, level.total, layer.width)
    places = x.address, states[0].address, states[-1].address, inputs.address
    recorder.launch(layer.chains(level, *places), layer.scratch)
    recorder.keep(*(each for each in layer.alive if isinstance(each, Tensor)))
    return states


def _suits(cell: RecurrentCell, x: Tensor, directions: Sequence[Direction], level: Level) -> bool:
    """Check the directions, and say if they have the cell's activations and one size, not zero."""
    first = directions[0].weight
    for direction in directions:
        cell.check(x, direction, level)
        if direction.activations != cell.activations or direction.weight.shape != first.shape:
            return False
    return first.numel() > 0


def _ranges(level: Level, directions: int, size: int, width: int) -> list[tuple[int, int]]:
    if level.count == 1:
        return [(0, 1)]
    # A step with few rows waits for memory, which makes it as slow as one with more.
    threads = threads_for(4 * directions * level.total * size * width)
    return share_sequences(level, -(-threads // directions))


def _extra_scratch(size: int) -> int:
    """Six states for each lane of a tile, and room for its sequences and a row of zeros."""
    return 8 * ROW_TILE * padded(size)


class _Layer:
    """Directions, as the arguments of their native calls."""

    def __init__(self, cell: RecurrentCell, directions: Sequence[Direction], depth: int) -> None:
        self.cell, self.depth = cell, depth
        self.size, self.width = directions[0].weight.shape
        self.scratch = _extra_scratch(self.size)
        self.alive: list[Tensor] = []
        self.arguments = [
            (self._projection(direction), self._steps(direction)) for direction in directions
        ]

    def _hold(self, tensor: Tensor | None) -> int:
        if tensor is None:
            return 0
        self.alive.append(tensor)
        return tensor.data_ptr()

    def _projection(self, direction: Direction) -> tuple[int, ...]:
        if direction.input_weight is None:
            return ()
        weight, row, step = operand(direction.input_weight)
        return self._hold(weight), row, step, self._hold(contiguous(direction.input_bias)), 0

    def _steps(self, direction: Direction) -> tuple[int, ...]:
        panels = memoized(direction.weight, self.cell.panels)
        tensors = (
            panels,
            contiguous(direction.bias),
            contiguous(direction.h0),
            contiguous(direction.c0),
        )
        return self.size, direction.reverse, direction.variant, *map(self._hold, tensors)

    def run(self, x: Tensor, level: Level, gates: Tensor | None = None) -> list[Tensor]:
        """The states. Any `gates` receives the activated gates, as [directions, rows, width]."""
        x, rows, directions = x.contiguous(), level.total, len(self.arguments)
        states = [x.new_empty(rows, directions * self.size) for _ in range(self.cell.states)]
        if gates is None and directions * rows * self.width <= MOST_KEPT:
            inputs = _inputs.reserve(directions * rows * self.width)
        else:
            memory = x.new_empty(directions, rows, self.width) if gates is None else gates
            inputs = memory.data_ptr()
        places = x.data_ptr(), states[0].data_ptr(), states[-1].data_ptr(), inputs
        launch(self.chains(level, *places, gates is not None), self.scratch)
        return states

    def chains(
        self, level: Level, source: int, hidden: int, cell: int, inputs: int, keep: bool = False
    ) -> list[bytes]:
        """The calls. `inputs` receives each direction's projection and, with `keep`, its gates."""
        depth, size, width, directions = self.depth, self.size, self.width, len(self.arguments)
        offsets, ranges = level.address, _ranges(level, directions, size, width)
        chains = []
        for projection, steps in self.arguments:
            rest = inputs if keep else 0, hidden, cell, directions * size, *steps
            for first, last in ranges:
                if projection:
                    top = level.offsets.item(first)
                    block = top, level.offsets.item(last) - top, 0, width, inputs, width
                    project = MULTIPLY.call(*block, source, depth, 1, *projection, depth, 0)
                    chains.append(
                        project + self.cell.forward.call(offsets, first, last, inputs, *rest)
                    )
                else:
                    chains.append(self.cell.forward.call(offsets, first, last, source, *rest))
            inputs += level.total * width * FLOAT_BYTES
            hidden, cell = hidden + size * FLOAT_BYTES, cell + size * FLOAT_BYTES
        return chains


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        cell: RecurrentCell,
        directions: Sequence[Direction],
        level: Level,
        x: Tensor,
        *tensors: Tensor | None,
    ) -> tuple[Tensor, ...]:
        gates = x.new_empty(len(directions), level.total, directions[0].weight.shape[1])
        states = _Layer(cell, directions, x.shape[1]).run(x, level, gates)
        ctx.cell, ctx.level = cell, level
        ctx.options = [direction[TENSOR_FIELDS:] for direction in directions]
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*states[1:])
        ctx.save_for_backward(x, states[0], states[-1], gates, *tensors)
        return tuple(states)

    @staticmethod
    @first_order
    def backward(ctx: Any, d_hidden: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        x, hidden, memory, gates, *slots = ctx.saved_tensors
        directions = [
            Direction(*tensors, *options)
            for tensors, options in zip(_by_direction(slots), ctx.options)
        ]
        steps = _backward(ctx.cell, directions, ctx.level, (hidden, memory), gates, d_hidden)
        x, threads = x.contiguous(), threads_for(gates.numel() * x.shape[1])
        grads, parts = [], -(-threads // len(directions))
        chains: list[bytes] = []
        for direction, step, needed in zip(
            directions, steps, _by_direction(ctx.needs_input_grad[4:])
        ):
            grads += _parameter_gradients(ctx.cell, x, direction, step, needed, chains, parts)
        d_x = None
        alive: list[Tensor] = []
        if ctx.needs_input_grad[3]:
            d_x = _input_gradient(x, directions, steps, chains, alive, threads)
        launch(chains if threads > 1 else [b"".join(chains)])
        return None, None, None, d_x, *grads


def _by_direction(items: Sequence[Any]) -> list[Sequence[Any]]:
    return [items[start : start + TENSOR_FIELDS] for start in range(0, len(items), TENSOR_FIELDS)]


class _StepGradients(NamedTuple):
    """What going back through a direction's time steps gives."""

    d_gates: Tensor
    d_biases: Tensor  # a row for each range of sequences
    d_h0: Tensor | None
    d_c0: Tensor | None
    factors: Tensor  # side by side, what each matrix of the weight was multiplied by


def _backward(
    cell: RecurrentCell,
    directions: Sequence[Direction],
    level: Level,
    states: Sequence[Tensor],
    all_gates: Tensor,
    d_hidden: Tensor | None,
) -> list[_StepGradients]:
    size, width = directions[0].weight.shape
    d_hidden = torch.zeros_like(states[0]) if d_hidden is None else d_hidden.contiguous()
    offsets, ranges = level.address, _ranges(level, len(directions), size, width)
    chains, results, alive = [], [], []
    for index, (direction, gates) in enumerate(zip(directions, all_gates)):
        panels = pack_matrices([matrix.t() for matrix in cell.matrices(direction.weight)])
        given = (
            panels,
            contiguous(direction.bias),
            contiguous(direction.h0),
            contiguous(direction.c0),
        )
        steps = _StepGradients(
            torch.empty_like(gates),
            gates.new_zeros(len(ranges), padded(2 * width)),
            None if direction.h0 is None else gates.new_empty(level.count, size),
            None if direction.c0 is None else gates.new_empty(level.count, size),
            gates.new_empty(level.total, len(cell.blocks) * size),
        )
        column = index * size
        for (first, last), d_bias in zip(ranges, steps.d_biases):
            call = cell.backward.call(
                *(offsets, first, last, size, direction.reverse, direction.variant),
                *map(address, given),
                *(address(states[0], column), address(states[1], column), len(directions) * size),
                *(address(gates), address(d_hidden, column)),
                *map(address, steps._replace(d_biases=d_bias)),
            )
            chains.append(call)
        results.append(steps)
        alive.append(given)
    launch(chains, _extra_scratch(size))
    return results


def _parameter_gradients(
    cell: RecurrentCell,
    x: Tensor,
    direction: Direction,
    steps: _StepGradients,
    needed: Sequence[bool],
    chains: list[bytes],
    parts: int,
) -> list[Tensor | None]:
    """The gradients of a direction's tensors, in their order. `chains` will fill the weights'."""
    (size, width), (rows, depth) = direction.weight.shape, x.shape
    d_bias, d_weight, d_input_weight = steps.d_biases.sum(0), None, None

    def multiply_transposed(out: int, shape: Sequence[int], left: Sequence[int], at: int) -> None:
        factors = left[0], 1, left[1], address(steps.d_gates, at), width, 1
        rest = out, shape[1], *factors, 0, 0, rows, 0
        chains.extend(MULTIPLY.call(*block, *rest) for block in blocks(*shape, parts))

    def of_bias(bias: Tensor | None) -> Tensor | None:
        return None if bias is None else d_bias[: bias.numel()].view(bias.shape).clone()

    if needed[4]:
        d_input_weight = x.new_empty(depth, width)
        multiply_transposed(d_input_weight.data_ptr(), (depth, width), (x.data_ptr(), depth), 0)
    if needed[0]:
        d_weight, column = x.new_empty(size, width), 0
        for index, gates in enumerate(cell.blocks):
            factor = address(steps.factors, index * size), len(cell.blocks) * size
            out = address(d_weight, size * column)
            multiply_transposed(out, (size, gates * size), factor, column)
            column += gates * size
    return [
        d_weight,
        of_bias(direction.bias),
        steps.d_h0,
        steps.d_c0,
        d_input_weight,
        of_bias(direction.input_bias),
    ]


def _input_gradient(
    x: Tensor,
    directions: Sequence[Direction],
    steps: Sequence[_StepGradients],
    chains: list[bytes],
    alive: list[Tensor],
    threads: int,
) -> Tensor:
    """`chains` will add to it what comes back through the projections."""
    pairs, (rows, depth) = list(zip(directions, steps)), x.shape
    direct = [step.d_gates for direction, step in pairs if direction.input_weight is None]
    if len(direct) == len(pairs):
        return reduce(torch.add, direct)
    d_x = torch.stack(direct).sum(0) if direct else torch.empty_like(x)
    calls: list[tuple[int, ...]] = []
    for direction, step in pairs:
        if direction.input_weight is not None:
            weight, row, stride = strided(direction.input_weight.t())
            alive.append(weight)
            width, onto = weight.shape[0], d_x.data_ptr() if direct or calls else 0
            factors = step.d_gates.data_ptr(), width, 1, weight.data_ptr(), row, stride
            calls.append((d_x.data_ptr(), depth, *factors, onto, depth, width, 0))
    # These come last, in smaller parts, so that the threads finish together.
    for top, end in even_spans(rows, min(2 * threads, rows)):
        chains.append(b"".join(MULTIPLY.call(top, end - top, 0, depth, *call) for call in calls))
    return d_x
