"""Tensor arrays, and the counters that index them. In dygraph mode an array is a list."""

from typing import Any

import numpy as np

from paddle._src.fluid.framework import VarBase, Variable, as_list
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.mode import in_dygraph_mode
from paddle._src.fluid.layers.arguments import (
    WIDE_NUMBERS,
    check_dtype,
    check_kind,
    check_type,
    checked,
)
from paddle._src.fluid.layers.spellings import accepts_2018
from refluid.ir import VarType


@accepts_2018()
@checked(x=WIDE_NUMBERS)
def increment(x: Variable, value: float = 1.0, in_place: bool = True) -> Variable:
    """Add `value` to a variable of one element, or to a copy of it.

    Args:
        x: A variable of shape [1], such as the counter of a `While`.
        value: The number to add.
        in_place: Write the sum into `x`.

    >>> with fluid.dygraph.guard():
    ...     print(layers.increment(layers.zeros([1], "int64"), 2).numpy())
    [2]
    """
    return emit("increment", X=x, Out=x if in_place else None, step=float(value))


@accepts_2018()
@checked(x=WIDE_NUMBERS)
def is_empty(x: Variable, cond: Variable | None = None) -> Variable:
    """Whether a tensor has no elements, with shape [1].

    Args:
        x: A tensor.
        cond: A bool variable to write into.

    >>> with fluid.dygraph.guard():
    ...     print(layers.is_empty(layers.zeros([2], "float32")).numpy())
    [False]
    """
    if cond is not None:
        check_dtype("is_empty", "cond", cond, ["bool"])
    return emit("is_empty", X=x, Out=cond, stop_gradient=cond is None)


def _new_array(layer: LayerHelper, dtype: Any) -> Variable:
    name = f"{layer.name}.out"
    return layer.create_variable(name=name, type=VarType.LOD_TENSOR_ARRAY, dtype=dtype)


def _as_items(layer: str, array: Any) -> list[Variable]:
    assert isinstance(array, list), f"{layer}: in dygraph mode an array is a list"
    return array


def _as_index(i: Any) -> int:
    assert i.shape == [1], f"an array's index has the shape [1], not {i.shape}"
    return int(i)


@accepts_2018()
def create_array(dtype: Any) -> Any:
    """An empty tensor array.

    Args:
        dtype: The type of the items that `array_write` will put in it.
    """
    return [] if in_dygraph_mode() else _new_array(LayerHelper("array"), dtype)


@accepts_2018()
@checked(i=("int64",))
def array_write(x: Variable, i: Variable, array: Any = None) -> Any:
    """Put `x` at index `i` of an array, or of a new one, and return the array.

    Args:
        x: The item, whose LoD is kept.
        i: An int64 variable of shape [1].
        array: A tensor array, which in dygraph mode is a list.

    >>> with fluid.dygraph.guard():
    ...     i = layers.zeros([1], "int64")
    ...     array = layers.array_write(layers.ones([2], "float32"), i)
    ...     print(layers.array_read(array, i).numpy())
    [1. 1.]
    """
    check_type("array_write", "x", x, Variable)
    if in_dygraph_mode():
        items, index = _as_items("array_write", [] if array is None else array), _as_index(i)
        assert 0 <= index <= len(items), f"array_write: index {index} of {len(items)} items"
        items[index : index + 1] = [x]
        return items
    layer = LayerHelper("array_write")
    array = _new_array(layer, x.dtype) if array is None else array
    check_kind("array_write", "array", array, VarType.LOD_TENSOR_ARRAY)
    return layer.emit("write_to_array", X=x, I=i, Out=array)


@accepts_2018()
@checked(i=("int64",))
def array_read(array: Variable, i: Variable) -> Variable:
    """The item at index `i`.

    Args:
        array: A tensor array, as `array_write` returns.
        i: An int64 variable of shape [1].
    """
    if in_dygraph_mode():
        return _as_items("array_read", array)[_as_index(i)]
    check_kind("array_read", "array", array, VarType.LOD_TENSOR_ARRAY)
    return LayerHelper("array_read").emit("read_from_array", X=array, I=i)


@accepts_2018()
def array_length(array: Variable) -> Any:
    """One more than the highest index of `array` that was written, as int64 of shape [1].

    In dygraph mode it is an int.
    """
    if in_dygraph_mode():
        return len(_as_items("array_length", array))
    check_kind("array_length", "array", array, VarType.LOD_TENSOR_ARRAY)
    return LayerHelper("array_length").emit("lod_array_length", X=array, stop_gradient=True)


def tensor_array_to_tensor(
    input: Variable, axis: int = 1, name: str | None = None, use_stack: bool = False
) -> tuple[Variable, Variable]:
    """The items of a tensor array as one tensor, and the size of each along the axis.

    Args:
        input: The array.
        axis: Where the items are concatenated, or with `use_stack` where the new axis goes.
    """
    if in_dygraph_mode():
        items = _as_items("tensor_array_to_tensor", input)
        sizes = np.array([each.shape[axis] for each in items], np.int64)
        return emit("stack" if use_stack else "concat", X=items, axis=axis), VarBase.from_array(
            sizes
        )
    for array in as_list(input):
        check_kind("tensor_array_to_tensor", "input", array, VarType.LOD_TENSOR_ARRAY)
    return emit("tensor_array_to_tensor", name, X=input, axis=axis, use_stack=use_stack)
