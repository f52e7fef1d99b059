"""Helpers that let Fluid programs run on both Python 2 and 3."""

import math
from collections.abc import Callable
from typing import Any

__all__ = ["floor_division", "get_exception_message", "long_type", "round", "to_bytes", "to_text"]

int_type = long_type = int


def to_text(obj: Any, encoding: str = "utf-8", inplace: bool = False) -> Any:
    """Decode bytes, alone or as the items of a list, set or dict. Other values pass through."""
    return _convert(obj, lambda x: x.decode(encoding) if isinstance(x, bytes) else x, inplace)


def to_bytes(obj: Any, encoding: str = "utf-8", inplace: bool = False) -> Any:
    """Encode text, alone or as the items of a list, set or dict. Other values pass through."""
    return _convert(obj, lambda x: x.encode(encoding) if isinstance(x, str) else x, inplace)


def _convert(obj: Any, change: Callable[[Any], Any], inplace: bool) -> Any:
    changed: Any
    if isinstance(obj, list):
        changed = [change(item) for item in obj]
    elif isinstance(obj, set):
        changed = {change(item) for item in obj}
    elif isinstance(obj, dict):
        changed = {change(key): change(value) for key, value in obj.items()}
    else:
        return change(obj)
    if not inplace:
        return changed
    obj.clear()
    if isinstance(obj, list):
        obj.extend(changed)
    else:
        obj.update(changed)
    return obj


def round(x: float, d: int = 0) -> float:
    """Round to `d` decimals as Python 2 did: halves go away from zero."""
    scale = 10**d
    magnitude = math.floor(abs(x) * scale + 0.5) / scale
    return math.copysign(magnitude, x)


def floor_division(x: Any, y: Any) -> Any:
    """`x // y`."""
    return x // y


def get_exception_message(exc: BaseException) -> str:
    """The text of an exception."""
    return str(exc)
