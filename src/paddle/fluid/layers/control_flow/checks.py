"""Checks of arguments, which raise TypeError."""

from typing import Any

from paddle.fluid.framework import Variable
from refluid.ir import VarType

NUMBERS = ("float32", "float64", "int32", "int64")


def require_type(what: str, value: Any, *types: type) -> None:
    if not isinstance(value, types):
        expected = " or ".join(each.__name__ for each in types)
        raise TypeError(f"{what} must be a {expected}, not {type(value).__name__}")


def require_variable(what: str, value: Any, *dtypes: str) -> None:
    """A variable, of one of these element types if any are named."""
    require_type(what, value, Variable)
    if dtypes and value.dtype.numpy.name not in dtypes:
        raise TypeError(f"{what} must hold {' or '.join(dtypes)}, not {value.dtype.numpy}")


def require_kind(what: str, value: Any, kind: VarType) -> None:
    require_type(what, value, Variable)
    if value.type is not kind:
        raise TypeError(f"{what} must be a {kind.name}, not a {value.type.name}")


def require_callable(what: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(f"{what} must be a function, not {type(value).__name__}")
