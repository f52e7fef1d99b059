"""What translated code calls, for the behavior that depends on the types of values."""

import decimal
import functools
import importlib
import math
import operator
import sys
from collections.abc import Callable
from typing import Any


def _is_integer(value: Any) -> bool:
    # Importing NumPy here would come before a script's own settings, such as OMP_NUM_THREADS.
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return value.dtype.kind in "biu"
    if isinstance(value, list | tuple):  # The other operand is an array, which converts it.
        return all(map(_is_integer, value))
    return isinstance(value, int)


def divide(left: Any, right: Any) -> Any:
    """Python 2's `/`, which floors when both sides are integers or arrays of integers."""
    return left // right if _is_integer(left) and _is_integer(right) else left / right


def divide_in_place(left: Any, right: Any) -> Any:
    floors = _is_integer(left) and _is_integer(right)
    return (operator.ifloordiv if floors else operator.itruediv)(left, right)


def get_decode(value: Any) -> Callable[..., Any]:
    """`value.decode`. What is text now was its UTF-8 bytes in Python 2."""
    return (value.encode() if isinstance(value, str) else value).decode


def get_next(value: Any) -> Callable[..., Any]:
    return value.next if hasattr(value, "next") else value.__next__


def get_sort(value: Any) -> Callable[..., Any]:
    return functools.partial(_sort, value) if type(value) is list else value.sort


def _sort(items: list[Any], cmp: Any = None, key: Any = None, reverse: bool = False) -> None:
    if cmp is None:
        items.sort(key=key, reverse=reverse)
    else:
        compared = functools.cmp_to_key(cmp)
        items.sort(key=lambda item: compared(key(item) if key else item), reverse=reverse)


def _sorted(iterable: Any, cmp: Any = None, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(iterable)
    _sort(items, cmp, key, reverse)
    return items


def _round(number: Any, ndigits: int = 0) -> float:
    """A float, with halves rounded away from zero."""
    number = float(number)
    if not math.isfinite(number):
        return number
    context = decimal.Context(prec=decimal.MAX_PREC, rounding=decimal.ROUND_HALF_UP)
    return float(context.quantize(decimal.Decimal(number), decimal.Decimal(f"1e{-ndigits}")))


def _cmp(left: Any, right: Any) -> int:
    return int(left > right) - int(left < right)


BUILTINS: dict[str, Callable[..., Any]] = {
    "cmp": _cmp,
    "file": open,
    "reduce": functools.reduce,
    "reload": importlib.reload,
    "round": _round,
    "sorted": _sorted,
}
