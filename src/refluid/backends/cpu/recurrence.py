"""The forward pass of a GRU or an LSTM layer, on tensors or on Refs.

After the input projections, each thread takes a direction, or some of its sequences, through every
time step.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from torch import Tensor

from refluid.backends.common.packing import memoized
from refluid.backends.cpu.jit.launch import (
    ALIGNMENT,
    ROW_TILE,
    NativeRoutine,
    address,
    contiguous,
    padded,
    threads_for,
)
from refluid.backends.cpu.matmul import (
    ACTIVATION_CODES,
    PACK,
    blocks,
    matmul_calls,
    pack_matrices,
    panels_of,
    prepacked,
)
from refluid.ir import Level
from refluid.ir.lod import Indices
from refluid.ops.math.named_activations import ACTIVATIONS
from refluid.ops.rnn.directions import TENSOR_FIELDS, Direction


class RecurrentCell(NamedTuple):
    """A kind of recurrence."""

    forward: NativeRoutine
    backward: NativeRoutine
    blocks: tuple[int, ...]  # the widths, in gates, of the matrices that its weight holds, in order
    states: int
    check: Callable[[Tensor, Direction, Level], None]

    def panels(self, weight: Tensor) -> Tensor:
        size = weight.shape[0]
        parts = weight.reshape(-1).split_with_sizes([n * size * size for n in self.blocks])
        return pack_matrices([part.view(size, -1) for part in parts])

    def suits(self, x: Any, directions: Sequence[Direction], level: Level) -> bool:
        """Check the directions, and say if they are alike, have routines and are not empty."""
        first = directions[0]
        for each in directions:
            self.check(x, each, level)
            if (
                not has_routines(each.activations)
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
        self.scratch = scratch_size(self.size)
        threads = threads_for(4 * len(directions) * level.total * self.size * self.width)
        self._parts = -(-threads // len(directions))
        recorder.keep(order := level.longest_first)
        self.ranges = sequence_ranges(level, order, self._parts)

    def step_arguments(self, transposed: bool) -> list[tuple[int, ...]]:
        """For each direction, what the routines take after `size`. This packs the weights."""
        packs: list[bytes] = []
        found = [
            (
                each.reverse,
                each.variant,
                ACTIVATION_CODES[each.activations[1]],
                ACTIVATION_CODES[each.activations[-1]],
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

    def forward(self, x: Any, keep_gates: bool = False, index: Any = None) -> tuple[list[Any], Any]:
        """The states, side by side, and with `keep_gates` the gates: [directions, rows, width].

        Any `index` picks the batch's rows from `x`, and is in range.
        """
        count, empty = len(self.directions), self.recorder.empty
        gates = projected = None
        sources, projections = [x.data_ptr()] * count, []
        if self.directions[0].input_weight is not None:
            projected = empty(count, len(x), self.width)
            sources = planes(projected)
            projections = self._projections(x, sources)
        if keep_gates:
            in_place = projected is not None and index is None
            gates = projected if in_place else empty(count, self.level.total, self.width)
        return self.steps(sources, index, gates, projections), gates

    def _projections(self, x: Any, targets: Sequence[int]) -> list[bytes]:
        (rows, depth), width, chains = x.shape, self.width, []
        parts = blocks(rows, width, self._parts, ALIGNMENT)
        for direction, target in zip(self.directions, targets):
            if (frozen := prepacked(direction.input_weight)) is None:
                right = address(direction.input_weight), width, 1
            else:
                right = memoized(frozen, panels_of).data_ptr(), 0, 0
            left, bias = (x.data_ptr(), depth, 1), (address(direction.input_bias), 0)
            chains += matmul_calls(parts, (target, width), left, right, depth, bias)
        return chains

    def steps(
        self, sources: Sequence[int], index: Any, gates: Any = None, before: Sequence[bytes] = ()
    ) -> list[Any]:
        """The states, from each direction's projected rows, which the chains `before` may fill."""
        size, row, chains = self.size, len(self.directions) * self.size, []
        states = [self.recorder.empty(self.level.total, row) for _ in range(self.cell.states)]
        for way, arguments in enumerate(self.step_arguments(transposed=False)):
            given = (
                sources[way],
                address(index),
                address(gates, way * self.level.total * self.width),
            )
            outputs = address(states[0], way * size), address(states[-1], way * size), row
            rest = *given, *outputs, size, *arguments
            chains += [self.cell.forward.call(*span, *rest) for span in self.ranges]
        if before and self._parts == 1:
            chains = [first + then for first, then in zip(before, chains, strict=True)]
        elif before:
            self.recorder.launch(before)
        self.recorder.launch(chains, self.scratch)
        return states


def planes(array: Any) -> list[int]:
    """The address of each matrix of a contiguous stack."""
    count, rows, width = array.shape
    return [address(array, plane * rows * width) for plane in range(count)]


def has_routines(activations: Sequence[str]) -> bool:
    """The first is that of the gates."""
    return activations[0] == "sigmoid" and all(map(ACTIVATIONS.__contains__, activations))


def scratch_size(size: int) -> int:
    """Seven states for each lane of a tile, and room for its sequences and a row of zeros."""
    return 8 * ROW_TILE * padded(size)


def sequence_ranges(level: Level, order: Indices, parts: int) -> list[tuple[int, ...]]:
    """The arguments that give each thread its sequences. `order` is `level.longest_first`."""
    places = level.address, order.__array_interface__["data"][0]
    return [(*places, *span) for span in _spans(level, parts)]


def _spans(level: Level, parts: int) -> list[tuple[int, int]]:
    """At most `parts` ranges of the sequences, longest first, that take about the same time."""
    if parts == 1 or level.count == 1:
        return [(0, level.count)]
    lengths = level.lengths[level.longest_first]
    # A step of one or two rows waits for its weight, and takes nearly as long as one of three.
    longest, second, third = [*lengths[:3].tolist(), 0][:3]
    waiting = 1.6 * (longest - second) + 0.6 * (second - third)
    shares = [(level.total + waiting) * part / parts - waiting for part in range(1, parts)]
    cuts = (lengths.cumsum() - lengths / 2).searchsorted(shares).tolist()
    return list(pairwise(sorted({0, *(cut or 1 for cut in cuts), level.count})))


def made_contiguous(directions: Sequence[Direction]) -> list[Direction]:
    return [
        Direction._make([*map(contiguous, each.tensors), *each[TENSOR_FIELDS:]])
        for each in directions
    ]
