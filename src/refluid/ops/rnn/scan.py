"""Ragged rows, a time step at a time: the loop under the references of the recurrences."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from refluid.core.transfers import level_array
from refluid.ir import Level


def scan(
    step: Callable[..., Sequence[Tensor]],
    x: Tensor,
    initial: Sequence[Tensor],
    level: Level,
    reverse: bool = False,
) -> list[Tensor]:
    """Run `states = step(rows, *states)` along every sequence, and return each state by row.

    Each of `initial` has a row a sequence. A step sees only the sequences still running.
    """
    order = level_array(level, "longest_first", x.device)
    places = level_array(level, _places_by_step, x.device, reverse)
    by_step = x.index_select(0, places.argsort())
    states: Sequence[Tensor] = [state.index_select(0, order) for state in initial]
    history = []
    # One split keeps the backward pass linear. An empty batch takes one step, on no rows.
    for rows in by_step.split(level.step_sizes.tolist() or [0]):
        states = step(rows, *(state[: len(rows)] for state in states))
        history.append(states)
    return [torch.cat(steps).index_select(0, places) for steps in zip(*history)]


def _places_by_step(level: Level, reverse: bool) -> np.ndarray:
    """Where each row goes when rows are sorted by time step, then by longest sequence."""
    sequences, times = level.segment_ids, level.positions
    if reverse:
        times = level.lengths[sequences] - 1 - times
    step_starts = level.step_sizes.cumsum() - level.step_sizes
    return step_starts[times] + np.argsort(level.longest_first)[sequences]
