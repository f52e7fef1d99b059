"""The attributes of an operator that say what it computes."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np

from refluid.core.primitive import Primitive

_BOOKKEEPING = {"op_callstack", "op_device", "op_namescope", "op_role", "op_role_var", "sub_block"}


def meaningful_attrs(op: Primitive | None, attrs: Mapping[str, Any]) -> dict[str, Any]:
    """As plain values, without those that only tuned the original's engine."""
    names = (n for n in sorted(attrs) if n not in _BOOKKEEPING and (not op or op.attribute(n)))
    return {name: _plain(attrs[name]) for name in names}


def default_attrs(op: Primitive | None, attrs: Mapping[str, Any]) -> frozenset[str]:
    """The names of those that are at their default. A word, such as "AVERAGE", never counts."""
    declared = ((name, op.attribute(name)) for name in attrs) if op else ()
    return frozenset(
        name
        for name, attribute in declared
        if attribute
        and not attribute.required
        and not (attrs[name] and isinstance(attrs[name], str))
        and attrs[name] == _plain(attribute.default)
    )


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        # A program stores single precision, in which 0.1 would read 0.10000000149.
        with np.errstate(over="ignore"):
            single = np.float32(value)
        return float(str(single)) if float(single) == value else value
    return value if value is None or isinstance(value, int | str) else str(value)
