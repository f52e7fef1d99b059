"""The Python state that a branch or a loop's body can change: names, attributes and containers."""

import dis
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from paddle._src.fluid.dygraph.jit.joining import UNSET, Mismatch, joined
from paddle._src.fluid.dygraph.jit.jumps import FLAG, RESULT
from paddle._src.fluid.dygraph.jit.symbolic import refuse
from paddle._src.fluid.dygraph.layers import Layer

_LIBRARIES = sys.stdlib_module_names | {"paddle", "refluid", "numpy", "scipy", "six", "torch"}
# Why a name has lost its value. Reading it raises a NameError, which is explained from this.
lost_names: dict[str, str] = {}


def is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES - {"__main__"}


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNSET


class PythonState:
    """All that some functions can reach. A snapshot has an entry for each cell and container."""

    def __init__(self, *functions: Any) -> None:
        self._places: list[tuple[str, Any]] = []
        seen: set[int] = set()
        waiting: list[tuple[str, Any]] = [("", function) for function in functions]
        while waiting:
            name, value = waiting.pop()
            if id(value) not in seen:
                seen.add(id(value))
                if isinstance(value, CellType | list | dict | set):
                    self._places.append((name, value))
                waiting += _parts(name, value)

    def snapshot(self) -> list[Any]:
        return [_copy(place) for _, place in self._places]

    def restore(self, snapshot: list[Any]) -> None:
        for (_, place), value in zip(self._places, snapshot):
            if isinstance(place, CellType):
                place.cell_contents = value
                if value is UNSET:
                    del place.cell_contents
            elif _same(_copy(place), value):
                continue
            elif isinstance(place, list):
                place[:] = value
            else:
                place.clear()
                place.update(value)

    def join(self, first: list[Any], second: list[Any]) -> list[Any]:
        """One snapshot for two paths. A name that cannot be joined matters only if it is read."""
        result, jumped = [], [self._has_jumped(each) for each in (first, second)]
        for (name, place), *pair in zip(self._places, first, second):
            is_name = isinstance(place, CellType)
            if not is_name and _same(*pair):
                result.append(pair[0])
                continue
            if isinstance(place, dict) and "_built" in place:  # A layer's first call sets it.
                pair = [each | {"_built": pair[0]["_built"] or pair[1]["_built"]} for each in pair]
            unread = name == RESULT or name.startswith(FLAG) or jumped[pair[1] is UNSET]
            try:
                result.append(joined(pair[0], pair[1], unread))
            except Mismatch as reason:
                if name == RESULT or not is_name:
                    what = "the result" if name == RESULT else f"the change to {name!r}"
                    refuse(f"{what} under a condition on a variable: {reason}")
                if name not in lost_names or not any(each is UNSET for each in pair):
                    lost_names[name] = str(reason)
                result.append(UNSET)
        return result

    def _has_jumped(self, snapshot: list[Any]) -> bool:
        pairs = zip(self._places, snapshot)
        return any(name.startswith(FLAG) and value is True for (name, _), value in pairs)


def _copy(place: Any) -> Any:
    if isinstance(place, CellType):
        return contents(place)
    return next(kind for kind in (list, dict, set) if isinstance(place, kind))(place)


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and first.keys() == second.keys():
        return all(value is second[key] for key, value in first.items())
    if isinstance(first, list) and len(first) == len(second):
        return all(a is b for a, b in zip(first, second))
    return isinstance(first, set) and first == second


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, CellType):
        yield name, contents(value)
    elif isinstance(value, list | tuple | dict):
        yield from ((name, each) for each in (value.values() if isinstance(value, dict) else value))
    elif isinstance(value, MethodType):
        yield from ((name, value.__self__), (name, value.__func__))
    elif isinstance(value, FunctionType):
        yield from zip(value.__code__.co_freevars, value.__closure__ or ())
        for code in () if is_library(value.__module__) else codes_in(value.__code__):
            for step in dis.get_instructions(code):
                if step.opname == "STORE_GLOBAL":
                    refuse(f"the global {step.argval!r}, set under a condition on a variable")
                if step.opname == "LOAD_GLOBAL" and step.argval in value.__globals__:
                    yield step.argval, value.__globals__[step.argval]
    elif isinstance(value, Layer) or not is_library(type(value).__module__):
        with suppress(TypeError):
            yield name, vars(value)
