"""The model averaging of `paddle.v2`."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from refluid.runtime.scope import Scope

_SHORTEST_WINDOW = 10000


class Averages:
    """The mean of each parameter over the current window of updates and the one before it.

    A window closes once it holds `share` of all updates, or `longest` of them.
    """

    def __init__(self, names: Sequence[str], share: float, longest: int | None) -> None:
        self._names, self._share, self._given_longest = names, share, longest
        self.restart()

    def restart(self) -> None:
        self._longest = self._given_longest or math.inf
        self._shortest = min(_SHORTEST_WINDOW, self._longest)
        self._updates = self._updates_before_pass = self._count = self._previous_count = 0
        # Means keep float32's precision however long a window is, which sums would not.
        self._current: dict[str, Tensor] = {}
        self._previous: dict[str, Tensor] = {}

    def add(self, scope: Scope) -> None:
        """Count the values that an update has just left."""
        self._updates, self._count = self._updates + 1, self._count + 1
        for name in self._names:
            value = scope.variable(name).value.rows.detach()
            if self._count == 1:
                self._current[name] = value.clone()
            else:
                self._current[name].lerp_(value, 1 / self._count)
        if self._count >= max(self._shortest, min(self._longest, int(self._updates * self._share))):
            self._previous, self._current = self._current, {}
            self._previous_count, self._count = self._count, 0

    def end_pass(self) -> None:
        if not self._given_longest:
            self._longest = self._updates - self._updates_before_pass
        self._updates_before_pass = self._updates
        self._shortest = min(self._shortest, self._updates)

    def means(self) -> dict[str, np.ndarray]:
        """Nothing before the first update."""
        means = self._current or self._previous
        if self._current and self._previous:
            weight = self._count / (self._count + self._previous_count)
            means = {name: self._previous[name].lerp(now, weight) for name, now in means.items()}
        return {name: mean.numpy(force=True) for name, mean in means.items()}
