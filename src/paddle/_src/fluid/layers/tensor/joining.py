"""Layers that join tensors, cut them into parts, and repeat them."""

from collections.abc import Sequence
from typing import Any

import torch

from paddle._src.fluid.framework import Variable, as_list
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.mode import may_fuse
from paddle._src.fluid.framework.var_base import VarBase
from paddle._src.fluid.layers.arguments import (
    NUMBERS,
    WIDE_NUMBERS,
    check_dtype,
    check_type,
    checked,
)
from paddle._src.fluid.layers.spellings import accepts_2018
from paddle._src.fluid.layers.tensor.creation import Integers, integer_arguments
from refluid.core.interpreter import bind
from refluid.ir import VarType
from refluid.ops import lookup

__all__ = ["concat", "expand", "expand_as", "split", "stack", "unstack"]
_CONCAT, _SPLIT = lookup("concat"), lookup("split")


@accepts_2018()
def concat(
    input: Variable | Sequence[Variable], axis: int | Variable = 0, name: str | None = None
) -> Variable:
    """Join tensors, or the items of a tensor array, along an axis that they have.

    Args:
        input: Tensors that differ in shape only along `axis`, or a tensor array.
        axis: The axis to join along. A negative one counts from the end.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     a = layers.assign(np.float32([[1, 2]]))
    ...     b = layers.assign(np.float32([[3]]))
    ...     print(layers.concat([a, b], axis=1).numpy())
    [[1. 2. 3.]]
    """
    if type(input) is list and type(axis) is int and may_fuse() and _hold_float32(input):
        return bind(_CONCAT, input, axis=axis)
    for part in as_list(input):
        check_dtype("concat", "input", part, NUMBERS)
    check_type("concat", "axis", axis, int, Variable)
    return _join("concat", input, axis, name)


def _hold_float32(parts: list[Any]) -> bool:
    """The usual eager call, for which the other checks would take longer than the operator."""
    for part in parts:
        if type(part) is not VarBase or getattr(part.rows, "dtype", None) is not torch.float32:
            return False
    return bool(parts)


def stack(x: Variable | Sequence[Variable], axis: int | None = 0) -> Variable:
    """Join tensors of one shape, or the items of a tensor array, along a new axis.

    Args:
        x: A list of tensors, or a tensor array.
        axis: The place of the new axis in the result.

    >>> x = fluid.data("x", [4, 5])
    >>> layers.stack([x, x, x], axis=1).shape
    (4, 3, 5)
    """
    return _join("stack", x, axis or 0)


def _join(op_type: str, input: Any, axis: int | Variable, name: str | None = None) -> Variable:
    layer = LayerHelper(op_type, input=input, name=name)
    layer.input_dtype()
    parts = as_list(input)
    if parts[0].type is VarType.LOD_TENSOR_ARRAY:
        joined, _ = layer.emit(
            "tensor_array_to_tensor", X=layer.input(), axis=axis, use_stack=op_type == "stack"
        )
        return joined
    return layer.emit(op_type, X=parts, **_axis_argument(axis))


def _axis_argument(axis: int | Variable) -> dict[str, Any]:
    return {"AxisTensor" if isinstance(axis, Variable) else "axis": axis}


def split(
    input: Variable,
    num_or_sections: int | Sequence[int | Variable],
    dim: int | Variable = -1,
    name: str | None = None,
) -> list[Variable]:
    """Cut a tensor into a list of parts along an axis.

    Args:
        input: A tensor.
        num_or_sections: The number of equal parts, or their sizes, of which one may be -1 for the
            rest.
        dim: The axis, by default the last.
        name: A prefix for the names of the variables that it creates.

    >>> [part.shape for part in layers.split(fluid.data("x", [4, 9]), [2, -1, 3])]
    [(4, 2), (4, 4), (4, 3)]
    """
    if type(num_or_sections) is type(dim) is int and may_fuse():
        return bind(_SPLIT, input, num=num_or_sections, axis=dim)
    check_type("split", "input", input, Variable)
    check_type("split", "num_or_sections", num_or_sections, int, list, tuple)
    check_type("split", "dim", dim, int, Variable)
    layer = LayerHelper("split", name=name)
    if isinstance(num_or_sections, int):
        sizes = {"num": num_or_sections}
    else:
        sizes = integer_arguments(num_or_sections, "sections", "", "SectionsTensorList", layer)
    # 1.8.5 cannot load a negative axis here.
    if isinstance(dim, int) and -len(input.shape) <= dim < 0:
        dim += len(input.shape)
    return layer.emit("split", X=input, **sizes, **_axis_argument(dim))


def unstack(x: Variable, axis: int = 0, num: int | None = None) -> list[Variable]:
    """A list of the items along an axis, which they lack.

    Args:
        x: A tensor.
        axis: The axis.
        num: Its size, if the declared shape does not say.

    >>> [each.shape for each in layers.unstack(fluid.data("x", [2, 5]))]
    [(5,), (5,)]
    """
    check_type("unstack", "x", x, Variable)
    if num is None and x.shape[axis] <= 0:
        raise ValueError(f"unstack: give num, as axis {axis} of {list(x.shape)} has no known size")
    return emit("unstack", X=x, axis=axis, num=x.shape[axis] if num is None else num)


@checked(x=(*WIDE_NUMBERS, "bool"))
def expand(x: Variable, expand_times: Integers, name: str | None = None) -> Variable:
    """Repeat the whole tensor so many times along each axis, as `numpy.tile` does.

    Args:
        x: A tensor.
        expand_times: A count for each axis, as numbers or variables, or as one int32 variable.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[1, 2]]))
    ...     print(layers.expand(x, [1, 2]).numpy())
    [[1. 2. 1. 2.]]
    """
    layer = LayerHelper("expand", name=name)
    slots = "ExpandTimes", "expand_times_tensor"
    times = integer_arguments(expand_times, "expand_times", *slots, layer)
    return layer.emit("expand", X=x, **times)


@checked(x=(*WIDE_NUMBERS, "bool"), target_tensor=(*WIDE_NUMBERS, "bool"))
def expand_as(x: Variable, target_tensor: Variable, name: str | None = None) -> Variable:
    """Repeat the whole of `x` until it has the shape of `target_tensor`, whose sizes are multiples.

    >>> y = layers.expand_as(layers.assign(np.float32([1, 2])), layers.zeros([4], "float32"))
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [1.0, 2.0, 1.0, 2.0]
    """
    return emit("expand_as", name, X=x, target_tensor=target_tensor)
