"""Subscripts on variables. They add the operators, and the names, that 1.8.5 adds."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeGuard

from paddle._src.fluid.framework.arithmetic import Arithmetic
from paddle._src.fluid.framework.emit import emit_in

if TYPE_CHECKING:
    from paddle._src.fluid.framework.block import Block
    from paddle._src.fluid.framework.variable import Variable

    Bound = int | Variable

_TO_THE_END = 2**31 - 1


def indexed(var: Variable, item: Any) -> Variable:
    """`var[item]`, for indices and slices made of integers or of variables that hold one."""
    block = var.block.program.current_block()
    windows: dict[int, tuple[Bound, Bound, Bound]] = {}
    dropped, flipped = [], []
    for axis, each in enumerate(_for_each_axis(var, item)):
        if not isinstance(each, slice):
            index = _bound(each)
            windows[axis] = index, _after(block, index), 1
            dropped.append(axis)
            continue
        start, stop, step = _bound(each.start), _bound(each.stop), _bound(each.step)
        if start is None and stop is None and step is None:
            continue
        if start is None and stop is None and isinstance(step, int) and step == -1:
            flipped.append(axis - len(dropped))
        else:
            windows[axis] = _window(start, stop, 1 if step is None else step)
    out = _sliced(block, var, windows, dropped) if windows else var
    if flipped:
        out = emit_in(block, "reverse", f"{var.name}_slice_reverse", X=out, axis=flipped)
    return out


def infer_flags(count: int, bounds: Iterable[Any]) -> list[int]:
    """For each sliced axis, 1 if all its bounds are known at build time, and otherwise -1."""
    flags = [1] * count
    for bound in bounds:
        values = [bound] * count if _is_variable(bound) else bound
        for place, value in zip(range(count), values):
            if _is_variable(value):
                flags[place] = -1
    return flags


def _is_variable(value: Any) -> TypeGuard[Variable]:
    return isinstance(value, Arithmetic)


def _for_each_axis(var: Variable, item: Any) -> list[Any]:
    items = list(item) if isinstance(item, tuple) else [item]
    for place, each in enumerate(items):
        if each is None:
            raise TypeError("a subscript cannot be None: add an axis with layers.unsqueeze")
        if each is Ellipsis:
            whole = [slice(None)] * (len(var.shape) - len(items) + 1)
            return [*items[:place], *whole, *items[place + 1 :]]
    return items


def _bound(value: Any) -> Any:
    if value is None or _is_variable(value):
        return value
    try:
        return operator.index(value)
    except TypeError:
        kind = type(value).__name__
        raise TypeError(f"a subscript holds integers, slices and Variables, not {kind}") from None


def _window(start: Bound | None, stop: Bound | None, step: Bound) -> tuple[Bound, Bound, Bound]:
    backwards = isinstance(step, int) and step < 0
    # Going backwards, strided_slice takes an end of -1 to mean past the front.
    first, last = (-1, -1) if backwards else (0, _TO_THE_END)
    return first if start is None else start, last if stop is None else stop, step


def _after(block: Block, index: Any) -> Bound:
    if not _is_variable(index):
        return _TO_THE_END if index == -1 else index + 1
    one = _constant(block, 1, index.dtype)
    return emit_in(block, "elementwise_add", "_generated_var", X=index, Y=one, axis=-1)


def _constant(block: Block, value: int, dtype: Any = "int32") -> Variable:
    attrs = {"shape": [1], "dtype": dtype, "value": value, "str_value": str(value)}
    return emit_in(block, "fill_constant", "_generated_var", stop_gradient=True, **attrs)


def _sliced(
    block: Block, var: Variable, windows: dict[int, tuple[Bound, Bound, Bound]], dropped: list[int]
) -> Variable:
    bounds = dict(zip(("starts", "ends", "strides"), zip(*windows.values())))
    strided = any(_is_variable(step) or step != 1 for step in bounds["strides"])
    if not strided:
        del bounds["strides"]
    arguments: dict[str, Any] = {"infer_flags": infer_flags(len(windows), bounds.values())}
    for name, values in bounds.items():
        arguments[name] = [-1 if _is_variable(value) else value for value in values]
        if any(_is_variable(value) for value in values):
            arguments[f"{name.title()}TensorList"] = [
                value if _is_variable(value) else _constant(block, value) for value in values
            ]
    op_type = "strided_slice" if strided else "slice"
    prefix = f"{var.name}_{op_type}"
    return emit_in(
        block, op_type, prefix, Input=var, axes=list(windows), decrease_axis=dropped, **arguments
    )
