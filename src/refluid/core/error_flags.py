"""Checks of indices whose outcome stays on the device until the run has ended.

Reading it at once would make the host wait, and an index out of range would trip a device-side
assert, which ends the process. So the operator goes on with clamped indices.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from refluid.errors import EnforceNotMet


def out_of_range(what: str, index: int, size: int) -> EnforceNotMet:
    return EnforceNotMet(f"the {what} {index} is outside the range [0, {size})")


class _Check(NamedTuple):
    what: str
    size: int
    explain: Callable[[EnforceNotMet], Exception]


class ErrorFlags:
    """The checks of one run. In a `with`, it takes those that this thread cannot make at once.

    `error_context` is called at each check, and gives what will add the operator to its error.
    """

    def __init__(self, error_context: Callable[[], Callable[[EnforceNotMet], Exception]]) -> None:
        self._error_context = error_context
        self.checks: list[_Check] = []
        self._extremes: list[Tensor] = []

    def __enter__(self) -> "ErrorFlags":
        self._outer, _active.flags = _active.flags, self
        return self

    def __exit__(self, *_: object) -> None:
        _active.flags = self._outer

    def clamped(self, what: str, indices: Tensor, size: int, ignored: int | None) -> Tensor:
        """The indices within [0, size), but for those that are `ignored`. There must be some."""
        clamped = indices.clamp(0, min(size - 1, torch.iinfo(indices.dtype).max))
        if ignored is not None:
            skipped = indices == ignored
            clamped, indices = indices.where(skipped, clamped), indices.masked_fill(skipped, 0)
        self._extremes.extend(indices.aminmax())
        self.checks.append(_Check(what, size, self._error_context()))
        return clamped

    def raise_if_set(self) -> None:
        """Raise the error of the first check that failed. It waits, if there were any checks."""
        if not self.checks:
            return
        for check, extremes in zip(self.checks, torch.stack(self._extremes).view(-1, 2).tolist()):
            for index in extremes:
                if not 0 <= index < check.size:
                    raise check.explain(out_of_range(check.what, index, check.size)) from None


class _Active(threading.local):
    flags: ErrorFlags | None = None


_active = _Active()


def active_flags() -> ErrorFlags | None:
    """Those of the plan that this thread is running on a device."""
    return _active.flags
