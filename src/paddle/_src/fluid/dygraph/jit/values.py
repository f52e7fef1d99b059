"""What lengths, subscripts, conversions and joins mean for variables and for lists that grow."""

from typing import Any

import numpy as np

from paddle._src.fluid.dygraph.jit.joining import Mismatch, grows, list_kind
from paddle._src.fluid.dygraph.jit.live_program import LiveProgram
from paddle._src.fluid.dygraph.jit.symbolic import Number, as_dtype, number, refuse
from paddle._src.fluid.framework import VarBase, Variable, default_main_program
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.control_flow import arrays
from paddle._src.fluid.layers.tensor.creation import assign
from refluid.ir import VarType


def shape(var: Variable) -> list[Any]:
    """A size that is known only when the program runs is a variable."""
    if -1 not in var.shape:
        return list(var.shape)
    sizes = emit("shape", Input=var)
    return [number(sizes[axis]) if size < 0 else size for axis, size in enumerate(var.shape)]


def length(value: Any) -> Any:
    if grows(value):
        return number(arrays.array_length(as_array(value)))
    return shape(value)[0] if isinstance(value, Variable) else len(value)


def as_array(items: list[Any]) -> Variable:
    try:
        kind = list_kind(items)
        if len(items) == 1 and grows(items):
            return items[0].array
        return kind.holding(items, default_main_program().current_block())
    except Mismatch as reason:
        refuse(f"this list: {reason}")


def detached(var: Variable) -> Variable:
    return emit("assign", X=var, stop_gradient=True)


def as_number(var: Variable, dtype: Any = None) -> Variable:
    """What `numpy()`, `int` and `float` give."""
    return number(detached(as_dtype(var, VarType.of(dtype or var.dtype))))


def to_variable(value: Any, name: str | None = None, zero_copy: bool | None = None) -> Variable:
    if isinstance(value, Variable):
        return detached(value) if isinstance(value, Number) else value
    if not isinstance(value, np.ndarray):
        raise TypeError(
            f"to_variable takes a NumPy array or a Variable, not {type(value).__name__}"
        )
    program = default_main_program()
    if isinstance(program, LiveProgram):
        return emit("assign", X=VarBase(value, name=name))
    return assign(value)


def concat(input: list[Any], axis: int = 0, name: str | None = None) -> Variable:
    return _gathered(input, axis, False)


def stack(x: list[Any], axis: int = 0) -> Variable:
    return _gathered(x, axis, True)


def _gathered(items: list[Any], axis: int, stacked: bool) -> Variable:
    array = as_array(items)
    sizes = list(array.shape)
    axis %= len(sizes) + stacked
    sizes[axis : axis + (not stacked)] = [-1]
    result = arrays.tensor_array_to_tensor(array, axis, use_stack=stacked)[0]
    result.redeclare(shape=tuple(sizes))
    return result


class Indexed:
    def __init__(self, value: Any) -> None:
        self._value = value

    def __getitem__(self, item: Any) -> Any:
        value = self._value
        if isinstance(value, Variable):
            var = default_main_program()._variable_for(value)
            found = var[_as_int32(item)]
            return number(found) if isinstance(value, Number) else found
        if not (grows(value) or (isinstance(value, list | tuple) and isinstance(item, Variable))):
            return value[item]
        if isinstance(item, slice):
            refuse("a slice of a list that grows")
        if isinstance(item, Variable):
            item = as_number(item, "int64")
            item = item + (item < 0).astype("int64") * length(value)
        elif item < 0:
            item = length(value) + item
        return arrays.array_read(as_array(list(value)), as_dtype(item, VarType.INT64))


def _as_int32(item: Any) -> Any:
    if isinstance(item, tuple):
        return tuple(map(_as_int32, item))
    if isinstance(item, slice):
        return slice(*map(_as_int32, (item.start, item.stop, item.step)))
    return as_dtype(item, VarType.INT32) if isinstance(item, Variable) else item
