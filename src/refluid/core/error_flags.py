"""Checks of indices whose outcome stays on the device until the run has ended.

Reading it at once would make the host wait, and an index out of range would trip a device-side
assert, which ends the process. So the operator goes on with clamped indices.
"""

import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from refluid.errors import EnforceNotMet
from refluid.ir import OpDesc


def out_of_range(what: str, index: int, size: int) -> EnforceNotMet:
    return EnforceNotMet(f"the {what} {index} is outside the range [0, {size})")


class _Check(NamedTuple):
    what: str
    size: int
    explain: Callable[[EnforceNotMet], Exception]


class _FedCheck(NamedTuple):
    position: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: int
    size: int
    ignored: int | None


class ErrorFlags:
    """The checks of one run. In a `with`, it takes those that this thread cannot make at once.

    `error_context` is called at each check, and gives what will add the operator to its error.
    `fed` gives, by `id`, the position of each buffer that a CUDA graph fills from the host. A view
    of one is only listed in `fed_checks`, to be checked on the host before each replay.
    """

    def __init__(
        self,
        error_context: Callable[[OpDesc | None], Callable[[EnforceNotMet], Exception]],
        fed: Mapping[int, int] | None = None,
    ) -> None:
        self._error_context, self._fed = error_context, fed or {}
        self.checks: list[_Check] = []
        self.fed_checks: list[_FedCheck] = []
        self._extremes: list[Tensor] = []
        self._gathered: Tensor | None = None

    def __enter__(self) -> "ErrorFlags":
        self._outer, _active.flags = _active.flags, self
        return self

    def __exit__(self, *_: object) -> None:
        _active.flags = self._outer

    def clamped(
        self, what: str, indices: Tensor, size: int, ignored: int | None, source: OpDesc | None
    ) -> Tensor:
        """The indices within [0, size), but for those that are `ignored`. There must be some."""
        whole = indices if indices._base is None else indices._base
        if id(whole) in self._fed and whole.dtype is indices.dtype:
            view = indices.shape, indices.stride(), int(indices.storage_offset())
            self.fed_checks.append(_FedCheck(self._fed[id(whole)], *view, size, ignored))
            return indices
        clamped = indices.clamp(0, min(size - 1, torch.iinfo(indices.dtype).max))
        if ignored is not None:
            skipped = indices == ignored
            clamped, indices = indices.where(skipped, clamped), indices.masked_fill(skipped, 0)
        self._extremes.extend(indices.aminmax())
        self.checks.append(_Check(what, size, self._error_context(source)))
        self._gathered = None
        return clamped

    def gather(self) -> Tensor | None:
        """The least and the greatest index of each check, in one tensor on the device."""
        if self.checks and self._gathered is None:
            self._gathered = torch.stack(self._extremes).view(-1, 2)
        return self._gathered

    def raise_if_set(self) -> None:
        """Raise the error of the first check that failed. It waits, if there were any checks."""
        if (gathered := self.gather()) is None:
            return
        for check, extremes in zip(self.checks, gathered.tolist()):
            for index in extremes:
                if not 0 <= index < check.size:
                    raise check.explain(out_of_range(check.what, index, check.size)) from None


class _Active(threading.local):
    flags: ErrorFlags | None = None


_active = _Active()


def active_flags() -> ErrorFlags | None:
    """Those of the plan that this thread is running on a device."""
    return _active.flags
