"""Checks of a layer's arguments, which raise the TypeError that Fluid scripts expect."""

from collections.abc import Collection
from typing import Any

from paddle.fluid.framework import Variable
from refluid.ir import VarType

FLOATS = ("float16", "float32", "float64")
INTEGERS = ("int32", "int64")
NUMBERS = (*FLOATS, *INTEGERS)


def check_type(layer: str, argument: str, value: Any, *kinds: type) -> None:
    if not isinstance(value, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"{layer}: {argument} must be {wanted}, not {type(value).__name__}")


def check_dtype(layer: str, argument: str, value: Any, dtypes: Collection[str]) -> None:
    """Refuse anything but a variable with one of these dtypes."""
    check_type(layer, argument, value, Variable)
    if (dtype := value.dtype.numpy.name) not in dtypes:
        raise TypeError(f"{layer}: {argument} must hold {' or '.join(dtypes)}, not {dtype}")


def check_kind(layer: str, argument: str, value: Any, kind: VarType) -> None:
    """Refuse anything but a variable of one kind, such as a tensor array."""
    check_type(layer, argument, value, Variable)
    if value.type is not kind:
        raise TypeError(f"{layer}: {argument} must be a {kind.name}, not a {value.type.name}")


def check_callable(layer: str, argument: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(f"{layer}: {argument} must be a function, not {type(value).__name__}")
