"""The tuned path that the GRU and the LSTM share.

A layer is one or more *ways* over the same rows: usually one, or a forward and a reverse one. Each
thread takes a way, or a range of its sequences, through the input projection and every time step.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refluid.core.checks import check_rows, check_shape, check_size, matrix_shape
from refluid.core.dispatch import first_order, needs_grad, supports_kernel
from refluid.errors import EnforceNotMet
from refluid.ir import Level
from refluid.kernels.launch import (
    FLOAT_BYTES,
    MOST_KEPT,
    STRIP,
    Buffer,
    Routine,
    address,
    contiguous,
    launch,
    padded,
    share_sequences,
    threads_for,
)
from refluid.kernels.pipelines import Stage
from refluid.kernels.products import (
    MULTIPLY,
    Packed,
    Weight,
    multiply,
    operand,
    pack_matrices,
    product_shape,
    unpacked,
)


class Cell(NamedTuple):
    """A kind of recurrence."""

    forward: Routine
    backward: Routine
    blocks: tuple[int, ...]  # the widths, in gates, of the matrices that its weight holds in turn
    states: int
    packed: type[Packed]

    def matrices(self, weight: Tensor) -> list[Tensor]:
        size = weight.shape[0]
        parts = weight.reshape(-1).split([gates * size * size for gates in self.blocks])
        return [part.view(size, gates * size) for part, gates in zip(parts, self.blocks)]


class Way(NamedTuple):
    """One recurrence of a layer."""

    weight: Tensor
    bias: Tensor | None
    h0: Tensor | None
    c0: Tensor | None
    input_weight: Tensor | None
    input_bias: Tensor | None
    packed: Any  # `weight` and `input_weight` as they were given, which may be packed
    packed_input: Weight | None
    reverse: bool
    variant: bool  # a GRU's origin mode, or an LSTM's peepholes


WAY_TENSORS = 6  # the leading fields of a Way

_inputs = Buffer()  # for projected inputs


def check_way(x: Tensor, way: Way, level: Level, size: int, width: int, biases: int) -> None:
    """Check a way that has a cell of `size`, `width` gate values and `biases` bias values."""
    if way.input_weight is None:
        rows, given = matrix_shape("the input", x)
        check_size("the input bias", way.input_bias, 0)
    else:
        rows, _, given = product_shape(x, way.input_weight, way.input_bias)
    state_size, columns = matrix_shape("the weight", way.weight)
    if columns != width or given != width:
        raise EnforceNotMet(
            f"a recurrence of size {size} needs {width} columns in its weight and its input, "
            f"but they have {columns} and {given}"
        )
    check_rows(level, rows)
    check_size("the bias", way.bias, biases)
    check_shape("h0", way.h0, level.count, state_size)
    check_shape("c0", way.c0, level.count, size)


def recur(cell: Cell, x: Tensor, ways: Sequence[Way], level: Level) -> Sequence[Tensor] | None:
    """Each state of checked ways, by row and side by side. None if they need the plain twin."""
    slots = _slots(ways)
    if not (x.numel() and _are_one_size(ways) and supports_kernel(x, *slots)):
        return None
    if needs_grad(x, *slots):
        return _Recurrence.apply(cell, ways, level, x, *slots)
    return _Layer(cell, ways, x.shape[1]).run(x, level)


def recurrence_stage(
    cell: Cell, given: Sequence[Any], checked: Callable[[Tensor, Any, Level], Way]
) -> Stage | None:
    """The hidden states of ways that start from zeros. `checked` makes a Way of each one given."""
    weight, input_weight = unpacked(given[0].weight), unpacked(given[0].input_weight)
    depth = weight.shape[-1] if input_weight is None else len(input_weight)
    try:
        ways = [checked(weight.new_empty(0, depth), way, Level([0])) for way in given]
    except EnforceNotMet:
        return None
    from_zeros = all(way.h0 is None and way.c0 is None for way in ways)
    if not (depth and from_zeros and _are_one_size(ways) and supports_kernel(*_slots(ways))):
        return None
    layer = _Layer(cell, ways, depth)
    projected, width = len(ways) * layer.width, len(ways) * layer.size

    def chains(level: Level, source: int, target: int, spare: int, _refused: int) -> list[bytes]:
        cells = spare + level.total * projected * FLOAT_BYTES
        return layer.chains(level, source, target, cells, spare)

    return Stage(chains, (depth,), width, projected + (cell.states - 1) * width, layer.scratch)


def _slots(ways: Sequence[Way]) -> list[Any]:
    return [tensor for way in ways for tensor in way[:WAY_TENSORS]]


def _are_one_size(ways: Sequence[Way]) -> bool:
    """Whether all have the same size, and it is not zero."""
    return len({way.weight.shape for way in ways}) == 1 and ways[0].weight.numel() > 0


def _ranges(level: Level, ways: int, size: int, width: int) -> list[tuple[int, int]]:
    if level.count == 1:
        return [(0, 1)]
    # A step with few rows waits for memory, which makes it as slow as one with more.
    threads = threads_for(4 * ways * level.total * size * width)
    return share_sequences(level, -(-threads // ways))


def _extra_scratch(size: int) -> int:
    """Six states for each lane of a strip, and room for its sequences and a row of zeros."""
    return 8 * STRIP * padded(size)


class _Layer:
    """Ways, as the arguments of their native calls."""

    def __init__(self, cell: Cell, ways: Sequence[Way], depth: int) -> None:
        self.cell, self.depth = cell, depth
        self.size, self.width = ways[0].weight.shape
        self.scratch = _extra_scratch(self.size)
        self.alive: list[Tensor] = []
        self.arguments = [(self._projection(way), self._steps(way)) for way in ways]

    def _hold(self, tensor: Tensor | None) -> int:
        if tensor is None:
            return 0
        self.alive.append(tensor.detach())
        return tensor.data_ptr()

    def _projection(self, way: Way) -> tuple[int, ...]:
        if way.packed_input is None:
            return ()
        weight, row, step = operand(way.packed_input)
        return self._hold(weight), row, step, self._hold(contiguous(way.input_bias)), 0

    def _steps(self, way: Way) -> tuple[int, ...]:
        packed = type(way.packed) is self.cell.packed
        panels = way.packed.panels if packed else pack_matrices(self.cell.matrices(way.weight))
        tensors = panels, contiguous(way.bias), contiguous(way.h0), contiguous(way.c0)
        return self.size, way.reverse, way.variant, *map(self._hold, tensors)

    def run(self, x: Tensor, level: Level, gates: Tensor | None = None) -> list[Tensor]:
        """The states. If given, `gates` receives the activated gates, as [ways, rows, width]."""
        x, rows, ways = x.contiguous(), level.total, len(self.arguments)
        states = [x.new_empty(rows, ways * self.size) for _ in range(self.cell.states)]
        if gates is None and ways * rows * self.width <= MOST_KEPT:
            inputs = _inputs.reserve(ways * rows * self.width)
        else:
            memory = x.new_empty(ways, rows, self.width) if gates is None else gates
            inputs = memory.data_ptr()
        places = x.data_ptr(), states[0].data_ptr(), states[-1].data_ptr(), inputs
        launch(self.chains(level, *places, gates is not None), self.scratch)
        return states

    def chains(
        self, level: Level, source: int, hidden: int, cell: int, inputs: int, keep: bool = False
    ) -> list[bytes]:
        """The calls. `inputs` is memory for each way's projection and, with `keep`, its gates."""
        depth, size, width, ways = self.depth, self.size, self.width, len(self.arguments)
        offsets, ranges = level.address, _ranges(level, ways, size, width)
        chains = []
        for projection, steps in self.arguments:
            rest = inputs if keep else 0, hidden, cell, ways * size, *steps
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
        ctx: Any, cell: Cell, ways: Sequence[Way], level: Level, x: Tensor, *tensors: Tensor | None
    ) -> tuple[Tensor, ...]:
        gates = x.new_empty(len(ways), level.total, ways[0].weight.shape[1])
        states = _Layer(cell, ways, x.shape[1]).run(x, level, gates)
        ctx.cell, ctx.level = cell, level
        ctx.options = [way[WAY_TENSORS:] for way in ways]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x, states[0], states[-1], gates, *tensors)
        return tuple(states)

    @staticmethod
    @first_order
    def backward(ctx: Any, *d_states: Tensor | None) -> tuple[Tensor | None, ...]:
        x, hidden, memory, gates, *slots = ctx.saved_tensors
        ways = [Way(*tensors, *options) for tensors, options in zip(_by_way(slots), ctx.options)]
        steps = _backward(ctx.cell, ways, ctx.level, (hidden, memory), gates, d_states)
        d_x, grads = None, []
        for way, step, needed in zip(ways, steps, _by_way(ctx.needs_input_grad[4:])):
            grads += _parameter_gradients(ctx.cell, x, way, step, needed)
            if not ctx.needs_input_grad[3]:
                continue
            if way.input_weight is not None:
                d_x = multiply(step.d_gates, way.input_weight.t(), onto=d_x)
            else:
                d_x = step.d_gates if d_x is None else d_x.add_(step.d_gates)
        return None, None, None, d_x, *grads


def _by_way(items: Sequence[Any]) -> list[Sequence[Any]]:
    return [items[start : start + WAY_TENSORS] for start in range(0, len(items), WAY_TENSORS)]


class _Steps(NamedTuple):
    """What going back through a way's time steps gives."""

    d_gates: Tensor
    d_biases: Tensor  # a row for each range of sequences
    d_h0: Tensor | None
    d_c0: Tensor | None
    factors: Tensor  # side by side, what each matrix of the weight was multiplied by


def _backward(
    cell: Cell,
    ways: Sequence[Way],
    level: Level,
    states: Sequence[Tensor],
    all_gates: Tensor,
    d_states: Sequence[Tensor | None],
) -> list[_Steps]:
    size, width = ways[0].weight.shape
    d_hidden = torch.zeros_like(states[0]) if d_states[0] is None else d_states[0].contiguous()
    d_memory = contiguous(d_states[-1]) if cell.states > 1 else None
    offsets, ranges = level.address, _ranges(level, len(ways), size, width)
    chains, results, alive = [], [], []
    for index, (way, gates) in enumerate(zip(ways, all_gates)):
        panels = pack_matrices([matrix.t() for matrix in cell.matrices(way.weight)])
        given = panels, contiguous(way.bias), contiguous(way.h0), contiguous(way.c0)
        steps = _Steps(
            torch.empty_like(gates),
            gates.new_zeros(len(ranges), padded(2 * width)),
            None if way.h0 is None else gates.new_empty(level.count, size),
            None if way.c0 is None else gates.new_empty(level.count, size),
            gates.new_empty(level.total, len(cell.blocks) * size),
        )
        column = index * size
        for (first, last), d_bias in zip(ranges, steps.d_biases):
            call = cell.backward.call(
                *(offsets, first, last, size, way.reverse, way.variant, *map(address, given)),
                *(address(states[0], column), address(states[1], column), len(ways) * size),
                *(address(gates), address(d_hidden, column), address(d_memory, column)),
                *map(address, steps._replace(d_biases=d_bias)),
            )
            chains.append(call)
        results.append(steps)
        alive.append(given)
    launch(chains, _extra_scratch(size))
    return results


def _parameter_gradients(
    cell: Cell, x: Tensor, way: Way, steps: _Steps, needed: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of a way's tensors, in their order."""
    size = way.weight.shape[0]
    d_bias = steps.d_biases.sum(0)

    def of_weight() -> Tensor:
        parts = steps.d_gates.split([gates * size for gates in cell.blocks], dim=1)
        pairs = zip(steps.factors.split(size, dim=1), parts)
        blocks = [multiply(factor.t(), part).view(-1) for factor, part in pairs]
        return torch.cat(blocks).view(way.weight.shape)

    def of_bias(bias: Tensor | None) -> Tensor | None:
        return None if bias is None else d_bias[: bias.numel()].view(bias.shape).clone()

    d_weight = of_weight() if needed[0] else None
    d_input_weight = multiply(x.t(), steps.d_gates) if needed[4] else None
    return [
        d_weight,
        of_bias(way.bias),
        steps.d_h0,
        steps.d_c0,
        d_input_weight,
        of_bias(way.input_bias),
    ]
