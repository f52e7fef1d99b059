"""The nested loops that run a formula over tensors of given shapes and strides."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from refluid.core.formulas.expressions import Formula, View

Sizes = tuple[int, ...]


class Layout(NamedTuple):
    shape: Sizes
    strides: Sizes


class Access(NamedTuple):
    """Where a part starts in its tensor, and how far each loop moves in it, both in elements."""

    offset: int
    strides: Sizes


class LoopNest(NamedTuple):
    sizes: Sizes  # from the outermost loop to the innermost
    # For each of the formula's operands, then for each part of each output.
    accesses: list[Access]
    outputs: list[Layout]


def loop_nest(formula: Formula, inputs: Sequence[tuple[Sizes, Sizes]]) -> LoopNest | None:
    """As few loops as will do. None unless every output has the one shape that all broadcast to.

    The outputs are dense, with their axes in the order in which the largest input has them.
    """
    parts = [_part(Layout(*each), view) for each, view in zip(inputs, formula.inputs)]
    shapes = formula.fold(lambda position, _: parts[position].shape, lambda _: (), _broadcast)
    shape, *others = {shapes[step] for output in formula.outputs for step in output.parts}
    if shape is None or others:
        return None
    spread = [_spread(each, len(shape)) for each in parts]
    leader = max(spread, key=lambda strides: sum(map(bool, strides)))
    order = _memory_order(leader)
    accesses = [
        Access(part * _part_offset(parts[i], formula.inputs[i].axis), spread[i])
        for i, part in formula.operands
    ]
    outputs = []
    for steps, axis in formula.outputs:
        joined = list(shape)
        joined[axis] *= len(steps)
        outputs.append(_dense(joined, order))
        strides = outputs[-1].strides
        accesses += (Access(i * shape[axis] * strides[axis], strides) for i in range(len(steps)))
    return LoopNest(*_merged(shape, order, accesses), outputs)


def _part(layout: Layout, view: View) -> Layout:
    shape = [*layout.shape, *[1] * view.trailing]
    shape[view.axis] //= view.parts
    return Layout(tuple(shape), (*layout.strides, *[0] * view.trailing))


def _part_offset(part: Layout, axis: int) -> int:
    return part.shape[axis] * part.strides[axis]


def _broadcast(function: str, *shapes: Sizes | None) -> Sizes | None:
    known = [shape for shape in shapes if shape is not None]
    alike = function in ("add_alike", "shaped_like")
    if len(known) < len(shapes) or (alike and len(set(known)) > 1):
        return None
    axes = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, known), fillvalue=1)]
    if any(len(sizes) > 1 for sizes in axes):
        return None
    return tuple(max(sizes, default=1) for sizes in reversed(axes))


def _spread(layout: Layout, rank: int) -> Sizes:
    """Its strides once it is broadcast."""
    own = (0 if size == 1 else stride for size, stride in zip(*layout))
    return (*[0] * (rank - len(layout.shape)), *own)


def _memory_order(strides: Sizes) -> list[int]:
    """The axes from the slowest to the fastest. One that has no stride keeps its place."""
    moving = iter(sorted((a for a, step in enumerate(strides) if step), key=lambda a: -strides[a]))
    return [next(moving) if step else axis for axis, step in enumerate(strides)]


def _dense(shape: Sequence[int], order: Sequence[int]) -> Layout:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return Layout(tuple(shape), tuple(strides))


def _merged(shape: Sizes, order: list[int], accesses: list[Access]) -> tuple[Sizes, list[Access]]:
    """Join each loop to the one around it, where every tensor goes straight on."""
    sizes: list[int] = []
    loops: list[list[int]] = []
    for axis in (axis for axis in order if shape[axis] != 1):
        size, strides = shape[axis], [each.strides[axis] for each in accesses]
        if loops and loops[-1] == [stride * size for stride in strides]:
            loops.pop()
            size *= sizes.pop()
        sizes.append(size)
        loops.append(strides)
    if not loops:
        sizes, loops = [1], [[1] * len(accesses)]
    return tuple(sizes), [Access(each.offset, own) for each, own in zip(accesses, zip(*loops))]
