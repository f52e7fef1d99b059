"""Nests: lists, tuples and dicts of anything, to any depth. A dict's order is that of its keys."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any


def convert_to_list(value: Any, n: int, name: str, dtype: type = int) -> list[Any]:
    """`n` numbers, from one that stands for all or from a collection of `n`."""
    if isinstance(value, dtype):
        return [value] * n
    try:
        values = list(value)
        if len([dtype(each) for each in values]) == n:
            return values
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{name} must be one {dtype.__name__} or a list of {n}, not {value!r}")


def is_sequence(seq: Any) -> bool:
    """Whether this is a nest, as opposed to a leaf."""
    return isinstance(seq, dict | Sequence) and not isinstance(seq, str)


def _children(nest: Any) -> list[Any]:
    return [nest[key] for key in sorted(nest)] if isinstance(nest, dict) else list(nest)


def flatten(nest: Any) -> list[Any]:
    """The leaves, in order.

    >>> flatten([1, {"b": 3, "a": (2,)}])
    [1, 2, 3]
    """
    if not is_sequence(nest):
        return [nest]
    return [leaf for child in _children(nest) for leaf in flatten(child)]


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """A nest like `structure`, with other leaves."""
    if not is_sequence(flat_sequence):
        raise TypeError(f"flat_sequence must be a list, not {type(flat_sequence).__name__}")
    if (count := len(flatten(structure))) != len(flat_sequence):
        raise ValueError(f"the structure has {count} leaves, but {len(flat_sequence)} were given")
    return _packed(structure, iter(flat_sequence))


def _packed(like: Any, leaves: Iterator[Any]) -> Any:
    if not is_sequence(like):
        return next(leaves)
    children = [_packed(child, leaves) for child in _children(like)]
    if isinstance(like, dict):
        by_key = dict(zip(sorted(like), children))
        return type(like)((key, by_key[key]) for key in like)
    return type(like)(*children) if hasattr(like, "_fields") else type(like)(children)


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """Call `func` on the matching leaves of the nests, and nest the results like the first."""
    results = [func(*leaves) for leaves in zip(*map(flatten, structure))]
    return pack_sequence_as(structure[0], results)


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    """Raise unless the nests have one shape and, with `check_types`, the same types and keys."""
    if is_sequence(nest1) != is_sequence(nest2):
        raise ValueError(f"a {type(nest1).__name__} stands where a {type(nest2).__name__} does")
    if not is_sequence(nest1):
        return
    if len(nest1) != len(nest2):
        raise ValueError(f"one nest has {len(nest1)} items where the other has {len(nest2)}")
    if check_types and type(nest1) is not type(nest2):
        raise TypeError(f"a {type(nest1).__name__} stands where a {type(nest2).__name__} does")
    if check_types and isinstance(nest1, dict) and nest1.keys() != nest2.keys():
        raise ValueError(f"the keys differ: {sorted(nest1)} and {sorted(nest2)}")
    for first, second in zip(_children(nest1), _children(nest2)):
        assert_same_structure(first, second, check_types)
