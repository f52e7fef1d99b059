"""What a dotted name stands for. The modules, classes and signatures themselves are asked."""

import importlib
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from paddle._src.removed_names import is_restored
from refluid.errors import near_match

# NumPy is here because old scripts use names that it has removed.
_CHECKED_PACKAGES = ("paddle", "numpy")
_OUR_PACKAGES = ("paddle", "refluid")


@dataclass(frozen=True, eq=False)
class Known:
    """A module, class or function, under the name that the script reached it by."""

    name: str
    value: Any
    # A method taken from an instance, so that `self` is already given.
    bound: bool = False


@dataclass(frozen=True)
class Instance:
    cls: type


@dataclass(frozen=True)
class Missing:
    name: str
    # The first part of the name that is not there.
    part: str
    hint: str = ""


@dataclass(frozen=True)
class Undeclared:
    """A name that an instance's class does not declare. It may be a field, but is no method.

    A class annotates the public fields that can be called.
    """

    method: Missing


# None is anything else: nothing is said about it.
Symbol = Known | Instance | Missing | Undeclared | None


def is_checked(module: str) -> bool:
    return module.partition(".")[0] in _CHECKED_PACKAGES


@cache
def imported(module: str) -> Symbol:
    # Some of NumPy's modules are programs, which an import would start.
    if module.startswith("numpy.") or not is_checked(module):
        return None
    try:
        return Known(module, importlib.import_module(module))
    except ImportError as error:
        return Missing(module, (error.name or module).rpartition(".")[2])


def attribute(owner: Symbol, name: str) -> Symbol:
    match owner:
        case Missing():
            return Missing(f"{owner.name}.{name}", owner.part)
        case Instance():
            return _member(owner.cls, name)
        case Known(value=value) if inspect.ismodule(value) or inspect.isclass(value):
            if inspect.ismodule(value) and is_restored(value, name):
                return None
            try:
                found = getattr(value, name)
            except (AttributeError, ImportError):
                hint = near_match(name, exported(owner), 0.85)
                return Missing(f"{owner.name}.{name}", name, hint)
            return Known(f"{owner.name}.{name}", found) if _is_ours(found) else None
    return None


def original_lacks(missing: Missing) -> bool:
    """Whether 1.8.5 did not have a name either. It says nothing of v2, which came before."""
    is_gap = any(gap.rpartition(".")[2] == missing.part for gap in _gaps())
    return not missing.name.startswith("paddle.v2.") and not is_gap


@cache
def _gaps() -> set[str]:
    """What 1.8.5 has and refluid has not, as `name` or `Class.member`. `make gaps` writes it."""
    return set(Path(__file__).with_name("gaps.txt").read_text().split())


def exported(module: Known) -> list[str]:
    """The names that `import *` brings."""
    public = [name for name in vars(module.value) if not name.startswith("_")]
    return getattr(module.value, "__all__", public)


def result_of(callee: Symbol) -> Symbol:
    """What a call gives, where that is an object of one of our classes."""
    if not isinstance(callee, Known):
        return None
    if inspect.isclass(callee.value):
        return Instance(callee.value)
    return _returned_by(callee.value)


def _returned_by(function: Any) -> Instance | None:
    # A decorator, such as contextmanager, may return something else than the annotation says.
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__"):
        return None
    returned = function.__annotations__.get("return")
    if isinstance(returned, str):
        returned = vars(sys.modules[function.__module__]).get(returned)
    return Instance(returned) if inspect.isclass(returned) and _is_ours(returned) else None


def _member(cls: type, name: str) -> Symbol:
    full_name = f"{cls.__name__}.{name}"
    # The object may be of a subclass, which may add the member or change its signature.
    owners = [each for each in _subclasses(cls) if hasattr(each, name)]
    members = [inspect.getattr_static(each, name, None) for each in owners]
    if cls in owners and all(member is members[0] for member in members):
        if isinstance(members[0], property):
            return _returned_by(members[0].fget)
        return Known(full_name, members[0], bound=True) if inspect.isfunction(members[0]) else None
    if owners or any(
        hasattr(each, "__getattr__") or _declares(each, name) for each in _subclasses(cls)
    ):
        return None
    missing = Missing(full_name, name, near_match(name, dir(cls), 0.85))
    if _is_gap(cls, name):
        return missing
    return None if name.startswith("_") else Undeclared(missing)


def _is_gap(cls: type, name: str) -> bool:
    return any(f"{base.__name__}.{name}" in _gaps() for base in cls.__mro__)


def _subclasses(cls: type) -> Iterator[type]:
    yield cls
    subclasses: list[type] = type.__subclasses__(cls)
    for subclass in subclasses:
        yield from _subclasses(subclass)


def _declares(cls: type, name: str) -> bool:
    """Whether instances have a field by an annotation, or as a protobuf message's."""
    fields = getattr(getattr(cls, "DESCRIPTOR", None), "fields_by_name", ())
    return name in fields or any(name in inspect.get_annotations(base) for base in cls.__mro__)


def _is_ours(value: Any) -> bool:
    if inspect.ismodule(value):
        return value.__name__.partition(".")[0] in _OUR_PACKAGES
    return callable(value) and str(getattr(value, "__module__", "")).startswith(_OUR_PACKAGES)
