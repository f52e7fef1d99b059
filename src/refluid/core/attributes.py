"""Decodes an operator's attributes by the annotations of its function."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from inspect import Parameter
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin

import numpy as np

from refluid.ir import AttrType, VarType

# Attributes that the original's own optimiser set on fused and quantised operators. They change
# results, so any value but this one is refused on every operator that does not take it.
NEUTRAL_VALUES: dict[str, Any] = {
    "force_fp32_output": False,
    "fuse_activation": "",
    "fuse_brelu": False,
    "fuse_relu": False,
    "fuse_relu_before_depthwise_conv": False,
    "fuse_residual_connection": False,
    "fuse_with_relu": False,
    "use_quantizer": False,
}

_SCALARS = {bool: AttrType.BOOLEAN, int: AttrType.INT, float: AttrType.FLOAT, str: AttrType.STRING}
_LISTS = {
    bool: AttrType.BOOLEANS,
    int: AttrType.INTS,
    float: AttrType.FLOATS,
    str: AttrType.STRINGS,
}


def snake_case(name: str) -> str:
    """The parameter that a saved attribute binds to: `contextLength` is `context_length`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


@dataclass(frozen=True)
class Attribute:
    """A keyword-only parameter: a bool, int, float, str, Literal or VarType, or a Sequence of one.

    `VarType | None` is a type code that -1 leaves unset.
    """

    parameter: str
    annotation: Any
    default: Any

    @property
    def required(self) -> bool:
        return self.default is Parameter.empty

    @property
    def saved_type(self) -> AttrType:
        if get_origin(self.annotation) is Sequence:
            return _LISTS[_saved_as(get_args(self.annotation)[0])]
        return _SCALARS[_saved_as(self.annotation)]

    def decode(self, value: Any) -> Any:
        """The value as the operator gets it. Raises TypeError or ValueError if it cannot be."""
        if get_origin(self.annotation) is not Sequence:
            return _decode(self.annotation, value)
        items = value if isinstance(value, list | tuple | range | np.ndarray) else [value]
        (annotation,) = get_args(self.annotation)
        if annotation is float:
            return tuple(_single_precision(items))
        return tuple(_decode(annotation, item) for item in items)


def plain(value: Any) -> Any:
    """A value as a program stores it: numbers, strings and lists of them."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        # The values of a pretrained table come this way, by the million.
        return [item if type(item) is float else plain(item) for item in value]
    if value is None:
        return -1
    return int(value) if isinstance(value, VarType) else value


def _saved_as(annotation: Any) -> type:
    if get_origin(annotation) is Literal:
        return type(get_args(annotation)[0])
    return annotation if annotation in _SCALARS else int


def _single_precision(values: Any) -> list[float]:
    # Fluid keeps float attributes in single precision, and float64 results show it.
    with np.errstate(over="ignore"):
        return np.fromiter(map(float, values), np.float32).tolist()


def _decode(annotation: Any, value: Any) -> Any:
    if get_origin(annotation) is Literal:
        if value not in get_args(annotation):
            raise ValueError(f"is not one of {', '.join(map(repr, get_args(annotation)))}")
        return value
    if isinstance(annotation, UnionType) and NoneType in get_args(annotation):
        return None if isinstance(value, int) and value == -1 else VarType.of(value)
    if annotation is VarType:
        return VarType.of(value)
    if annotation is str:
        if not isinstance(value, str):
            raise TypeError("is not a string")
        return value
    if not isinstance(value, int | float | np.number | np.bool_ | np.ndarray):
        raise TypeError("is not a number")
    number = value.item() if isinstance(value, np.ndarray | np.generic) else value
    if annotation is float:
        return _single_precision([number])[0]
    if annotation is int and number != int(number):
        raise TypeError("is not a whole number")
    return annotation(number)
