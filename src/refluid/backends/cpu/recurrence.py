"""The forward pass of a GRU or an LSTM layer, on tensors or on Refs.

Each thread takes a direction, or a range of its sequences, through the input projection and every
time step.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from refluid.backends.common.packing import memoized
from refluid.backends.cpu.jit.launch import (
    ROW_TILE,
    NativeRoutine,
    address,
    contiguous,
    padded,
    share_sequences,
    threads_for,
)
from refluid.backends.cpu.matmul import PACK, matmul_calls, pack_matrices, panels_of, prepacked
from refluid.ir import Level
from refluid.ops.rnn.directions import TENSOR_FIELDS, Direction


class RecurrentCell(NamedTuple):
    """A kind of recurrence."""

    forward: NativeRoutine
    backward: NativeRoutine
    blocks: tuple[int, ...]  # the widths, in gates, of the matrices that its weight holds, in order
    states: int
    activations: tuple[str, ...]  # the only ones that its routines apply
    check: Callable[[Tensor, Direction, Level], None]

    def panels(self, weight: Tensor) -> Tensor:
        size = weight.shape[0]
        parts = weight.reshape(-1).split_with_sizes([n * size * size for n in self.blocks])
        return pack_matrices([part.view(size, -1) for part in parts])

    def suits(self, x: Any, directions: Sequence[Direction], level: Level) -> bool:
        """Check the directions, and say if they are alike, with its activations, and not empty."""
        first = directions[0]
        for each in directions:
            self.check(x, each, level)
            if (
                each.activations != self.activations
                or each.weight.shape != first.weight.shape
                or (each.input_weight is None) != (first.input_weight is None)
            ):
                return False
        return first.weight.numel() > 0 and x.numel() > 0


class Layer:
    """Directions that suit a cell, on one batch."""

    def __init__(
        self, recorder: Any, cell: RecurrentCell, directions: Sequence[Direction], level: Level
    ) -> None:
        self.recorder, self.cell, self.level = recorder, cell, level
        self.directions = directions
        self.size, self.width = directions[0].weight.shape
        # Six states for each lane of a tile, and room for its sequences and a row of zeros.
        self.scratch = 8 * ROW_TILE * padded(self.size)
        # A step with few rows waits for memory, which makes it as slow as one with more.
        threads = threads_for(4 * len(directions) * level.total * self.size * self.width)
        self.ranges = share_sequences(level, -(-threads // len(directions)))

    def step_arguments(self, transposed: bool) -> list[tuple[int, ...]]:
        """For each direction, what the routines take after `size`. This packs the weights."""
        packs: list[bytes] = []
        found = [
            (
                each.reverse,
                each.variant,
                self._panels(each.weight, transposed, packs),
                *map(address, (each.bias, each.h0, each.c0)),
            )
            for each in self.directions
        ]
        if packs:
            self.recorder.launch(packs if self.size > 32 else [b"".join(packs)])
        return found

    def _panels(self, weight: Any, transposed: bool, packs: list[bytes]) -> int:
        if not transposed and (frozen := prepacked(weight)) is not None:
            return memoized(frozen, self.cell.panels).data_ptr()
        size, target, source = self.size, 0, 0
        panels = self.recorder.empty(padded(size) * sum(padded(n * size) for n in self.cell.blocks))
        for gates in self.cell.blocks:
            wide = gates * size
            row, step, depth, width = (1, wide, wide, size) if transposed else (wide, 1, size, wide)
            places = address(panels, target), address(weight, source)
            packs.append(PACK.call(*places, row, step, depth, width))
            target, source = target + depth * padded(width), source + size * wide
        return panels.data_ptr()

    def forward(self, x: Any, keep_gates: bool = False) -> tuple[list[Any], Any]:
        """The states, side by side, and with `keep_gates` the gates: [directions, rows, width]."""
        (rows, depth), width, offsets = x.shape, self.width, self.level.offsets
        projects = self.directions[0].input_weight is not None
        states, chains = self._new_states(), []
        gates = None
        if projects or keep_gates:
            gates = self.recorder.empty(len(self.directions), rows, width)
        for index, arguments in enumerate(self.step_arguments(transposed=False)):
            own, direction = address(gates, index * rows * width), self.directions[index]
            source, kept = own if projects else x.data_ptr(), own if keep_gates else 0
            steps = self._steps(index, arguments, states, source, kept)
            if projects:
                spans = [(offsets.item(first), offsets.item(last)) for first, last in self.ranges]
                parts = [(top, end - top, 0, width) for top, end in spans]
                weight = direction.input_weight
                if (frozen := prepacked(weight)) is None:
                    right = address(weight), width, 1
                else:
                    right = memoized(frozen, panels_of).data_ptr(), 0, 0
                left, bias = (x.data_ptr(), depth, 1), (address(direction.input_bias), 0)
                projections = matmul_calls(parts, (own, width), left, right, depth, bias)
                steps = [first + then for first, then in zip(projections, steps)]
            chains += steps
        self.recorder.launch(chains, self.scratch)
        return states, gates

    def forward_from_tables(self, ids: Any, tables: Sequence[Any]) -> list[Any]:
        """The states, where each checked id picks a direction's projected row from its table."""
        states, chains = self._new_states(), []
        for index, arguments in enumerate(self.step_arguments(transposed=False)):
            chains += self._steps(index, arguments, states, address(tables[index]), 0, address(ids))
        self.recorder.launch(chains, self.scratch)
        return states

    def _new_states(self) -> list[Any]:
        shape = self.level.total, len(self.directions) * self.size
        return [self.recorder.empty(*shape) for _ in range(self.cell.states)]

    def _steps(
        self,
        index: int,
        arguments: Sequence[int],
        states: Sequence[Any],
        source: int,
        gates: int,
        ids: int = 0,
    ) -> list[bytes]:
        column, row = index * self.size, len(self.directions) * self.size
        outputs = gates, address(states[0], column), address(states[-1], column), row
        rest = source, ids, *outputs, self.size, *arguments
        return [self.cell.forward.call(self.level.address, *span, *rest) for span in self.ranges]


def made_contiguous(directions: Sequence[Direction]) -> list[Direction]:
    return [
        Direction._make([*map(contiguous, each.tensors), *each[TENSOR_FIELDS:]])
        for each in directions
    ]
