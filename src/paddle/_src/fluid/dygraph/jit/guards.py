"""The Python values that a translation read. Its program holds for as long as they do."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any

import numpy as np

from paddle._src.fluid.dygraph.jit.symbolic import SCALARS
from paddle._src.fluid.framework import VarBase

_NESTS = list, tuple, dict
_DEEPEST = 4


class Guards:
    def __init__(self) -> None:
        self._reads: dict[Hashable, tuple[Callable[[], Any], Any]] = {}

    def hold(self) -> bool:
        return all(_matches(read(), noted) for read, noted in self._reads.values())


current_guards: ContextVar[Guards | None] = ContextVar("current_guards", default=None)


def watch(owner: Any, name: str, read: Callable[[], Any]) -> None:
    """Note a value when it is first read."""
    guards, key = current_guards.get(), (id(owner), name)
    if guards and key not in guards._reads:
        guards._reads[key] = read, _noted(read())


def never_reuse() -> None:
    """The translation read something that is new each time."""
    watch(None, "", object)


def _noted(value: Any, depth: int = 0) -> tuple[Any, Any]:
    """The value, and what may change inside it."""
    if isinstance(value, _NESTS) and depth < _DEEPEST:
        return value, [_noted(each, depth + 1) for each in _flat(value)]
    if isinstance(value, VarBase):
        return value, (value.shape, value.dtype)
    return value, value.copy() if isinstance(value, np.ndarray | set) else None


def _flat(nest: Any) -> Any:
    return [*nest, *nest.values()] if isinstance(nest, dict) else nest


def _matches(value: Any, noted: tuple[Any, Any]) -> bool:
    old, inside = noted
    if value is old and inside is None:
        return True
    if type(value) is not type(old):
        return False
    if inside is None:
        return isinstance(value, (*SCALARS, str)) and value == old
    if isinstance(value, VarBase):
        return value is old and (value.shape, value.dtype) == inside
    if isinstance(value, np.ndarray):
        return value.shape == inside.shape and value.tobytes() == inside.tobytes()
    if isinstance(value, set):
        return value == inside
    items = _flat(value)
    return len(items) == len(inside) and all(map(_matches, items, inside))
