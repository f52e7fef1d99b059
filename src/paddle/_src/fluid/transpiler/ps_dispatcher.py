"""Ways to assign variables to servers. Scripts name them, though every trainer holds them all."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any


class PSDispatcher:
    def __init__(self, pserver_endpoints: Sequence[str]) -> None:
        self._eps = pserver_endpoints
        self._step = 0

    @property
    def eps(self) -> Sequence[str]:
        return self._eps

    def reset(self) -> None:
        self._step = 0


class RoundRobin(PSDispatcher):
    def dispatch(self, varlist: Iterable[Any]) -> list[str]:
        """The endpoints in turn, one for each variable."""
        steps = [step for step, _ in enumerate(varlist, self._step)]
        self._step += len(steps)
        return [self._eps[step % len(self._eps)] for step in steps]


class HashName(PSDispatcher):
    def dispatch(self, varlist: Iterable[Any]) -> list[str]:
        """An endpoint for each variable, which depends only on its name."""
        return [self._eps[zlib.crc32(var.name.encode()) % len(self._eps)] for var in varlist]
