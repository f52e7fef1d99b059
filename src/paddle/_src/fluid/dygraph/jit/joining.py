"""Where two paths of a program meet, makes one value of the two that Python holds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from paddle._src.fluid.dygraph.jit.nests import items_of, rebuilt
from paddle._src.fluid.dygraph.jit.symbolic import (
    SCALARS,
    Number,
    as_dtype,
    dtype_of,
    filled,
    number,
    promoted,
    refuse,
)
from paddle._src.fluid.framework import Block, Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.control_flow.arrays import array_length, array_write
from refluid.ir import VarType

UNSET: Any = type("Unset", (), {})()


class Mismatch(Exception):
    """No variable can stand for both values."""


@dataclass(eq=False)
class Items:
    """In a Python list, stands for all the items of a tensor array."""

    array: Variable
    shape: tuple[int, ...]


def grows(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(each, Items) for each in value)


@dataclass(frozen=True)
class Kind:
    """What a variable must be declared as, to hold the values of both paths."""

    dtype: VarType
    shape: tuple[int, ...]
    is_number: bool = False
    is_list: bool = False

    def declare(self, block: Block) -> Variable:
        kind = VarType.LOD_TENSOR_ARRAY if self.is_list else VarType.LOD_TENSOR
        return block.create_var(dtype=self.dtype, shape=self.shape, type=kind)

    def seen(self, var: Variable) -> Any:
        """The value that Python gets for the variable."""
        var.redeclare(shape=self.shape)
        if self.is_list:
            return [Items(var, self.shape)]
        return number(var) if self.is_number else var

    def holding(self, value: Any, block: Block) -> Variable:
        """A new variable of that block, to which the current one writes the value."""
        target = self.declare(block)
        if self.is_list:
            self._fill(target, [] if value is UNSET else value)
        elif isinstance(value, Variable):
            emit("assign", X=as_dtype(value, self.dtype), Out=target)
        else:
            placeholder = np.nan if self.dtype.is_floating else 0
            constant = filled(placeholder if value is UNSET else value, self.dtype, self.shape)
            emit("assign", X=constant, Out=target)
        return target

    def copy(self, source: Variable, target: Variable) -> None:
        if self.is_list:  # The original's `assign` refuses an empty array.
            emit("select_input", X=[source, source], Mask=filled(0, VarType.INT32), Out=target)
        else:
            emit("assign", X=source, Out=target)

    def _fill(self, array: Variable, items: list[Any]) -> None:
        if grows(items[1:]):
            refuse("a list that grows at its front")
        if grows(items):
            self.copy(items[0].array, array)
        for each in items[grows(items) :]:
            array_write(each, array_length(array), array)
        array.redeclare(shape=self.shape)


@dataclass(eq=False)
class Slot:
    """Stands, in a joined nest, for a variable that is yet to be made."""

    kind: Kind
    values: tuple[Any, Any]


def joined(first: Any, second: Any, may_be_unset: bool = False) -> Any:
    """A nest like both, with a `Slot` wherever they differ."""
    if first is second or _equal_constants(first, second):
        return first
    if first is UNSET or second is UNSET:
        return _one_sided(first, second, may_be_unset)
    if isinstance(first, list | tuple | dict) and type(first) is type(second):
        if isinstance(first, list) and (len(first) != len(second) or grows([*first, *second])):
            if len(first) == len(second) and all(a is b for a, b in zip(first, second)):
                return first
            return Slot(list_kind([*first, *second]), (first, second))
        if len(first) == len(second) and (not isinstance(first, dict) or set(first) == set(second)):
            others = [second[key] for key in first] if isinstance(first, dict) else second
            return rebuilt(
                first, [joined(*pair, may_be_unset) for pair in zip(items_of(first), others)]
            )
    return Slot(_kind(first, second), (first, second))


def _equal_constants(first: Any, second: Any) -> bool:
    return type(first) is type(second) and isinstance(first, (*SCALARS, str)) and first == second


def _one_sided(first: Any, second: Any, may_be_unset: bool) -> Any:
    value = second if first is UNSET else first
    if grows(value) and may_be_unset:
        return Slot(list_kind(value), (first, second))
    if isinstance(value, list | tuple | dict) and may_be_unset:
        pairs = ((UNSET, each) if first is UNSET else (each, UNSET) for each in items_of(value))
        return rebuilt(value, [_one_sided(*pair, True) for pair in pairs])
    if isinstance(value, Variable) and (may_be_unset or value.dtype.is_floating):
        return Slot(_kind(value, value), (first, second))
    if may_be_unset:
        return value
    raise Mismatch("only one path gives it a value")


def _kind(first: Any, second: Any) -> Kind:
    variables = [each for each in (first, second) if isinstance(each, Variable)]
    tensors = [each for each in variables if not isinstance(each, Number)]
    if not all(isinstance(each, (Variable, *SCALARS)) for each in (first, second)):
        raise Mismatch(f"it is {_described(first)} on one path and {_described(second)} on another")
    if any(each.type != VarType.LOD_TENSOR for each in tensors):
        raise Mismatch("it is another tensor array on each path")
    dtype = tensors[0].dtype if tensors else promoted(first, second)
    dtypes = dtype_of(first), dtype_of(second)
    if any(each.dtype != dtype for each in tensors) or (
        not dtype.is_floating and any(each.is_floating for each in dtypes)
    ):
        raise Mismatch(f"it is {dtypes[0].numpy} on one path and {dtypes[1].numpy} on another")
    return Kind(dtype, _common_shape(tensors or variables), is_number=not tensors)


def _described(value: Any) -> str:
    return "a variable" if isinstance(value, Variable) else f"a {type(value).__name__}"


def list_kind(items: list[Any]) -> Kind:
    if not all(isinstance(each, Variable | Items) for each in items):
        raise Mismatch("a list that grows can hold only variables")
    dtypes = {(each.array if isinstance(each, Items) else each).dtype for each in items}
    if len(dtypes) > 1:
        raise Mismatch("the items of a list that grows must have one dtype")
    return Kind(dtypes.pop(), _common_shape(items), is_list=True)


def _common_shape(values: list[Any]) -> tuple[int, ...]:
    shapes = [tuple(each.shape) for each in values] or [(1,)]
    if len(set(map(len, shapes))) > 1:
        raise Mismatch(f"its shapes {list(shapes[0])} and {list(shapes[-1])} differ in rank")
    return tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes))
