"""Layers that join tensors, cut them into parts, and repeat them."""

from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.framework import Variable, as_list
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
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
from refluid.core.primitive import Primitive
from refluid.ir import VarType
from refluid.ops import lookup

__all__ = ["concat", "expand", "expand_as", "split", "stack", "unstack"]
_CONCAT, _SPLIT, _STACK = map(lookup, ("concat", "split", "stack"))
_ARRAY, _NUMBERS = VarType.LOD_TENSOR_ARRAY, frozenset(map(VarType.of, NUMBERS))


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
    parts = as_list(input)
    dtype = _common_dtype(parts)
    if dtype not in _NUMBERS or not isinstance(axis, int):
        for part in parts:
            check_dtype("concat", "input", part, NUMBERS)
        check_type("concat", "axis", axis, int, Variable)
    return _join(_CONCAT, parts, dtype, axis, name)


def stack(x: Variable | Sequence[Variable], axis: int | None = 0) -> Variable:
    """Join tensors of one shape, or the items of a tensor array, along a new axis.

    Args:
        x: A list of tensors, or a tensor array.
        axis: The place of the new axis in the result.

    >>> x = fluid.data("x", [4, 5])
    >>> layers.stack([x, x, x], axis=1).shape
    (4, 3, 5)
    """
    parts = as_list(x)
    return _join(_STACK, parts, _common_dtype(parts), axis or 0, None)


def _common_dtype(parts: list[Any]) -> VarType | None:
    """None unless all are variables of one dtype."""
    common = None
    for part in parts:
        if not isinstance(part, Variable):
            return None
        if (dtype := part.dtype) is not common and common is not None:
            return None
        common = dtype
    return common


def _join(
    op: Primitive, parts: list[Any], dtype: VarType | None, axis: int | Variable, name: str | None
) -> Variable:
    if dtype is None or parts[0].type is _ARRAY:
        layer = LayerHelper(op.name, input=parts, name=name)
        layer.input_dtype()  # It says what is wrong with the parts.
        stacks = op is _STACK
        return layer.emit("tensor_array_to_tensor", X=layer.input(), axis=axis, use_stack=stacks)[0]
    if isinstance(axis, Variable) and op is _CONCAT:
        return bind(op, parts, axis, name=name and f"{name}.tmp")
    return bind(op, parts, axis=axis, name=name and f"{name}.tmp")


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
    check_type("split", "input", input, Variable)
    # 1.8.5 cannot load a negative axis here.
    if isinstance(dim, int) and dim < 0 and -dim <= (rank := len(input.shape)):
        dim += rank
    if isinstance(num_or_sections, int) and isinstance(dim, int):
        return bind(_SPLIT, input, num=num_or_sections, axis=dim, name=name and f"{name}.tmp")
    check_type("split", "num_or_sections", num_or_sections, int, list, tuple)
    check_type("split", "dim", dim, int, Variable)
    layer = LayerHelper("split", name=name)
    if isinstance(num_or_sections, int):
        sizes = {"num": num_or_sections}
    else:
        sizes = integer_arguments(num_or_sections, "sections", "", "SectionsTensorList", layer)
    axis = {"AxisTensor" if isinstance(dim, Variable) else "axis": dim}
    return layer.emit("split", X=input, **sizes, **axis)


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
