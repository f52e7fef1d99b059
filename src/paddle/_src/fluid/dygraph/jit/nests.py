"""Lists, tuples and dicts inside one another."""

from collections.abc import Callable
from copy import copy
from typing import Any


def items_of(nest: Any) -> list[Any]:
    return list(nest.values() if isinstance(nest, dict) else nest)


def rebuilt(like: Any, items: list[Any]) -> Any:
    """The same kind of container, with other items."""
    if isinstance(like, dict):
        other = copy(like)
        other.update(zip(like, items))
        return other
    return type(like)(*items) if hasattr(like, "_fields") else type(like)(items)


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, list | tuple | dict):
        return rebuilt(nest, [mapped(function, each) for each in items_of(nest)])
    return function(nest)


def leaves(nest: Any) -> list[Any]:
    if isinstance(nest, list | tuple | dict):
        return [leaf for each in items_of(nest) for leaf in leaves(each)]
    return [nest]
