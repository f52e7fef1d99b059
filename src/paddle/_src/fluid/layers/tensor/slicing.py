"""Layers that take a regular part of a tensor, or put a border round one."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.indexing import infer_flags
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import (
    NUMBERS,
    WIDE_FLOATS,
    WIDE_NUMBERS,
    check_type,
    checked,
)
from paddle._src.fluid.layers.spellings import accepts_2018
from paddle._src.fluid.layers.tensor.creation import Integers, integer_arguments

__all__ = ["crop", "pad", "pad2d", "reverse", "slice", "strided_slice"]


@accepts_2018()
def slice(input: Variable, axes: Sequence[int], starts: Integers, ends: Integers) -> Variable:
    """Python's `start:end` on each of the axes.

    >>> slice(fluid.data("x", [None, 8]), axes=[1], starts=[2], ends=[-1]).shape
    (-1, 5)
    """
    for bound in (starts, ends):
        if not isinstance(bound, list | tuple | np.ndarray | Variable):
            raise ValueError(f"slice: starts and ends must be lists or Variables, not {bound!r}")
    return _take("slice", input, axes, starts=starts, ends=ends)


def _take(op_type: str, input: Variable, axes: Sequence[int], **bounds: Integers) -> Variable:
    layer = LayerHelper(op_type)
    arguments: dict[str, Any] = {"infer_flags": infer_flags(len(axes), bounds.values())}
    for name, values in bounds.items():
        slot = f"{name.title()}Tensor"
        arguments |= integer_arguments(values, name, slot, f"{slot}List", layer)
    return layer.emit(op_type, Input=input, axes=axes, **arguments)


@checked(input=WIDE_NUMBERS)
def strided_slice(
    input: Variable, axes: Sequence[int], starts: Integers, ends: Integers, strides: Integers
) -> Variable:
    """Python's `start:end:stride`, except that going backwards an end of -1 is past the front."""
    check_type("strided_slice", "axes", axes, list, tuple)
    return _take("strided_slice", input, axes, starts=starts, ends=ends, strides=strides)


@accepts_2018()
@checked(x=(*WIDE_NUMBERS, "uint8"), axis=(Integral, tuple, list))
def reverse(x: Variable, axis: int | Sequence[int]) -> Variable:
    """Turn one axis, or several, back to front."""
    return emit("reverse", X=x, axis=axis)


@checked(x=WIDE_FLOATS)
def crop(
    x: Variable,
    shape: Sequence[int] | Variable | None = None,
    offsets: Sequence[int] | Variable | None = None,
    name: str | None = None,
) -> Variable:
    """The part at `offsets` with this shape. A variable given as `shape` lends its own shape."""
    check_type("crop", "shape", shape, list, tuple, Variable)
    offsets = [0] * len(x.shape) if offsets is None else offsets
    part: dict[str, Any] = {
        "Y" if isinstance(shape, Variable) else "shape": shape,
        "Offsets" if isinstance(offsets, Variable) else "offsets": offsets,
    }
    return emit("crop", name, X=x, **part)


@checked(x=NUMBERS)
def pad(
    x: Variable, paddings: Sequence[int], pad_value: float = 0.0, name: str | None = None
) -> Variable:
    """Add a border. `paddings` lists, axis by axis, how much goes before and after."""
    return emit("pad", name, X=x, paddings=paddings, pad_value=pad_value)


@checked(input=NUMBERS)
def pad2d(
    input: Variable,
    paddings: Sequence[int] | Variable = (0, 0, 0, 0),
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Pad images at the top, bottom, left and right. `mode` is constant, reflect or edge."""
    dynamic = isinstance(paddings, Variable)
    return emit(
        "pad2d",
        name,
        X=input,
        Paddings=paddings if dynamic else None,
        paddings=[] if dynamic else paddings,
        mode=mode,
        pad_value=pad_value,
        data_format=data_format,
    )
