"""Reads the arguments that place a window on an image: sizes, paddings and the data format."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from paddle._src.fluid.layers.utils import convert_to_list

PerAxis = int | Sequence[int]

_FORMATS = {2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def per_axis(argument: str, value: Any, axes: int) -> list[int]:
    """One whole number for each axis, given that or one for all."""
    value = int(value) if isinstance(value, Integral) else value
    return [int(each) for each in convert_to_list(value, axes, argument)]


def channel_axis(data_format: str, axes: int = 2) -> int:
    if data_format not in _FORMATS[axes]:
        raise ValueError(f"the data format must be one of {_FORMATS[axes]}, not {data_format!r}")
    return 1 if data_format == _FORMATS[axes][0] else axes + 1


def padding_attrs(padding: Any, data_format: str, axes: int) -> dict[str, Any]:
    """The operator's attributes for a name, a number, or numbers or pairs for each axis."""
    channels = channel_axis(data_format, axes)
    if isinstance(padding, str):
        if padding.upper() not in ("SAME", "VALID"):
            raise ValueError(f"a padding's name is 'SAME' or 'VALID', not {padding!r}")
        return {"paddings": [0] * axes, "padding_algorithm": padding.upper()}
    items = list(padding) if isinstance(padding, list | tuple) else []
    if len(items) == axes + 2 and all(isinstance(item, list | tuple) for item in items):
        if any([*items.pop(channels), *items.pop(0)]):
            raise ValueError(f"the batch and the channels cannot be padded: {padding!r}")
        items = [amount for pair in items for amount in per_axis("padding", pair, 2)]
    if len(items) == 2 * axes:
        amounts = per_axis("padding", items, 2 * axes)
        amounts = amounts[::2] if amounts[::2] == amounts[1::2] else amounts
    else:
        amounts = per_axis("padding", padding, axes)
    return {"paddings": amounts, "padding_algorithm": "EXPLICIT"}
