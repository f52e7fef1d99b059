"""The variables of a function that is being translated, which act like those of dygraph mode."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from paddle._src.fluid.framework import VarBase, Variable, default_main_program
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.error_context import at_call_site
from refluid.errors import Unsupported
from refluid.ir import VarType

_DTYPES = {"b": VarType.BOOL, "i": VarType.INT64, "u": VarType.INT64, "f": VarType.FP64}
SCALARS = bool, int, float, np.number, np.bool_


def refuse(what: str) -> NoReturn:
    raise at_call_site(Unsupported(f"cannot translate {what}")) from None


def _asked_by_the_framework() -> bool:
    caller = sys._getframe(2)
    is_ours = caller.f_globals.get("__name__", "").startswith(("paddle.", "refluid."))
    return is_ours and caller.f_code.co_name != "_call_library"


class Symbolic(Variable):
    """Where Python asks for its value, it refuses. A plain variable would count as true."""

    like_numpy = True

    @property
    def shape(self) -> tuple[int, ...]:
        is_open = -1 in self.spec.shape and self.block.program is default_main_program()
        if is_open and not _asked_by_the_framework():
            refuse("a size that is known only when it runs, except in plain functions")
        return self.spec.shape

    def _operand(self, other: Any) -> Any:
        return VarBase.from_array(other.copy()) if isinstance(other, np.ndarray) else other

    def __bool__(self) -> bool:
        if _asked_by_the_framework():
            return True  # It asks only whether there is a variable.
        refuse("the truth of a variable, except in if, while, and, or and not of plain functions")

    def _refuse_value(self, *_: Any, **__: Any) -> NoReturn:
        refuse("a use of a variable's value by Python or NumPy: use fluid.layers")

    __array__ = __index__ = __int__ = __float__ = _refuse_value

    def _needs_a_value(self, method: str) -> NoReturn:
        refuse(f"{method}()")

    def __len__(self) -> int:
        if self.shape[0] < 0:
            refuse("this use of a variable whose length is known only when it runs")
        return self.shape[0]

    def __iter__(self) -> Iterator[Variable]:
        return map(self.__getitem__, range(len(self)))


class Number(Symbolic):
    """Stands for a Python number or a NumPy array, and so computes by their rules."""

    def __neg__(self) -> Variable:
        return number(super().__neg__())

    def astype(self, dtype: Any) -> Variable:
        return number(super().astype(dtype))


def number(fresh: Variable) -> Any:
    fresh.__class__ = Number
    return fresh


def dtype_of(value: Any) -> VarType:
    return value.dtype if isinstance(value, Variable) else _DTYPES[np.asarray(value).dtype.kind]


def filled(value: Any, dtype: VarType, shape: tuple[int, ...] = (1,)) -> Variable:
    """An unknown size becomes 1."""
    sizes = [1 if size < 0 else size for size in shape]
    digits = repr(float(value) if dtype.is_floating else int(value)) if np.isfinite(value) else ""
    return emit("fill_constant", shape=sizes, dtype=dtype, value=float(value), str_value=digits)


def as_dtype(value: Any, dtype: VarType) -> Variable:
    if not isinstance(value, Variable):
        return filled(value, dtype)
    return value if value.dtype == dtype else value.astype(dtype)


def promoted(left: Any, right: Any) -> VarType:
    """The dtype in which two numbers meet. A Python scalar takes that of an array of its kind."""
    return VarType.of(
        np.result_type(*(x.dtype.numpy if isinstance(x, Variable) else x for x in (left, right)))
    )


def _floor_mod(left: Variable, right: Variable) -> Variable:
    return Variable.__mod__(Variable.__mod__(left, right) + right, right)


def _floor_div(left: Variable, right: Variable) -> Variable:
    return Variable.__truediv__(Variable.__sub__(left, _floor_mod(left, right)), right)


def _operator(name: str, swapped: bool) -> Any:
    plain = getattr(Variable, f"__{name}__")

    def method(self: Number, other: Any) -> Any:
        if not isinstance(other, (Variable, *SCALARS)):
            return NotImplemented
        is_tensor = isinstance(other, Variable) and not isinstance(other, Number)
        dtype = dtype_of(other) if is_tensor else promoted(self, other)
        if not is_tensor and name == "truediv" and not dtype.is_floating:
            dtype = VarType.FP64
        operands = [as_dtype(each, dtype) for each in ((other, self) if swapped else (self, other))]
        if is_tensor:
            return plain(*operands)
        return number({"mod": _floor_mod, "floordiv": _floor_div}.get(name, plain)(*operands))

    return method


for _name in "add", "sub", "mul", "truediv", "floordiv", "mod", "pow":
    setattr(Number, f"__{_name}__", _operator(_name, False))
    setattr(Number, f"__r{_name}__", _operator(_name, True))
for _name in "eq", "ne", "lt", "le", "gt", "ge":
    setattr(Number, f"__{_name}__", _operator(_name, False))
