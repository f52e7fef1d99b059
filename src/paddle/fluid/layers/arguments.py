"""Checks of a layer's arguments, which raise the TypeError that Fluid scripts expect."""

from collections.abc import Collection
from typing import Any

from paddle.fluid.framework import Variable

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
