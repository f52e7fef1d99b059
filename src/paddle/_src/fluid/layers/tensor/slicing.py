"""Layers that take a regular part of a tensor, or put a border round one."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from paddle._src.fluid.framework import Variable, as_list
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
from paddle._src.fluid.layers.tensor.creation import Integers, integer_arguments, named_output
from paddle._src.fluid.layers.tensor.reshaping import reshape

__all__ = [
    "crop",
    "crop_tensor",
    "flip",
    "pad",
    "pad2d",
    "pad_constant_like",
    "reverse",
    "roll",
    "slice",
    "strided_slice",
]


@accepts_2018()
def slice(input: Variable, axes: Sequence[int], starts: Integers, ends: Integers) -> Variable:
    """Python's `start:end` on each of the axes.

    Args:
        input: A tensor.
        axes: The axes to cut. The others stay whole.
        starts: The first index on each, as numbers or variables. A negative one counts from the
            end.
        ends: The index after the last on each. One past the size means the end.

    >>> layers.slice(fluid.data("x", [None, 8]), axes=[1], starts=[2], ends=[-1]).shape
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
    """Python's `start:end:stride`, except that going backwards an end of -1 is past the front.

    Args:
        input: Any tensor.
        axes: The axes to slice.
        starts, ends, strides: One for each of those: a list, which may hold variables, or a
            variable.

    >>> y = layers.strided_slice(layers.assign(np.int32([0, 1, 2, 3, 4])), [0], [4], [0], [-2])
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [4, 2]
    """
    check_type("strided_slice", "axes", axes, list, tuple)
    return _take("strided_slice", input, axes, starts=starts, ends=ends, strides=strides)


@accepts_2018()
@checked(x=(*WIDE_NUMBERS, "uint8"), axis=(Integral, tuple, list))
def reverse(x: Variable, axis: int | Sequence[int]) -> Variable:
    """Turn one axis, or several, back to front.

    Args:
        x: A tensor.
        axis: An axis, or a list of them.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[1, 2, 3]]))
    ...     print(layers.reverse(x, 1).numpy())
    [[3. 2. 1.]]
    """
    return emit("reverse", X=x, axis=axis)


@checked(x=WIDE_FLOATS)
def crop(
    x: Variable,
    shape: Sequence[int] | Variable | None = None,
    offsets: Sequence[int] | Variable | None = None,
    name: str | None = None,
) -> Variable:
    """Cut out a box of a tensor.

    Args:
        x: A tensor.
        shape: The box's size on every axis, or a variable that has that shape.
        offsets: Its start on every axis, as numbers or an int32 variable. The default is zeros.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[1, 2, 3], [4, 5, 6]]))
    ...     print(layers.crop(x, [1, 2], [1, 1]).numpy())
    [[5. 6.]]
    """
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
    """Add a border of `pad_value` to `x`.

    Args:
        paddings: Axis by axis, how much goes before and how much after.

    >>> y = layers.pad(layers.ones([1, 2], "float32"), [0, 1, 1, 0])
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [[0.0, 1.0, 1.0], [0.0, 0.0, 0.0]]
    """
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
    """Pad the edges of images.

    Args:
        input: Images, [N, C, H, W].
        paddings: (top, bottom, left, right), as numbers or an int32 variable.
        mode: "constant", "reflect" to mirror about the outermost pixel, or "edge" to repeat it.
        pad_value: The constant.
        data_format: "NCHW", or "NHWC" for channels last.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[[[1, 2, 3]]]]))
    ...     print(layers.pad2d(x, [0, 0, 2, 0], mode="reflect").numpy())
    [[[[3. 2. 1. 2. 3.]]]]
    """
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


@checked(y=WIDE_NUMBERS, x=(Variable,))
def pad_constant_like(
    x: Variable, y: Variable, pad_value: float = 0.0, name: str | None = None
) -> Variable:
    """`y`, padded with `pad_value` at the end of each axis to the shape of `x`."""
    return emit("pad_constant_like", name, X=x, Y=y, pad_value=pad_value)


@checked(x=WIDE_NUMBERS, offsets=(list, tuple, Variable))
def crop_tensor(
    x: Variable,
    shape: Integers | None = None,
    offsets: Integers | None = None,
    name: str | None = None,
) -> Variable:
    """The part at `offsets` with this shape. Either may be a variable, or a list that holds some.

    Args:
        x: The tensor to cut from.
        shape: A size of -1 takes the rest of its axis.
        offsets: By default zeros.
    """
    check_type("crop_tensor", "shape", shape, list, tuple, Variable)
    layer = LayerHelper("crop_tensor", name=name)
    part: dict[str, Any] = {}
    offsets = [0] * len(x.shape) if offsets is None else offsets
    given: dict[str, Any] = {"offsets": offsets, "shape": shape}
    for argument, least, rest in (("offsets", 0, None), ("shape", 1, -1)):
        values = given[argument]
        for value in as_list(values):
            check_type("crop_tensor", f"each of {argument}", value, int, Variable)
            if isinstance(value, int) and value < least and value != rest:
                raise ValueError(f"crop_tensor: {argument} cannot hold {value}")
        slot = argument.title()
        part |= integer_arguments(values, argument, slot, f"{slot}Tensor", layer)
    if "ShapeTensor" in part:  # -1 means the rest here, so 0 stands for a size that is not known.
        part["shape"] = [0 if isinstance(size, Variable) else size for size in given["shape"]]
    return layer.emit("crop_tensor", X=x, **part)


@checked(input=(*NUMBERS, "bool"), dims=(list, tuple))
def flip(input: Variable, dims: Sequence[int], name: str | None = None) -> Variable:
    """Turn the axes `dims` of `input` back to front."""
    if not dims:
        raise AssertionError("flip: dims cannot be empty")
    return emit("flip", name, X=input, dims=dims, Out=named_output(name, input.dtype))


@checked(shifts=(int, list, tuple), dims=(int, list, tuple))
def roll(
    input: Variable, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None
) -> Variable:
    """Move the values along each of `dims` by its shift. Those that leave come in at the front.

    Args:
        input: Any tensor.
        shifts: An integer, or one for each of `dims`.
        dims: By default the values move as if they were one vector.
    """
    if dims is not None:
        return emit("roll", X=input, shifts=as_list(shifts), dims=as_list(dims))
    column = emit("roll", X=reshape(input, [-1, 1]), shifts=as_list(shifts), dims=[0])
    return reshape(column, input.shape)
