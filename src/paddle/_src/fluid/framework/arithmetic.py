"""Python's operators on variables. They add the operators, and the names, that 1.8.5 adds."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from paddle._src.fluid.framework.emit import emit_in
from refluid.ir import VarType

if TYPE_CHECKING:
    from paddle._src.fluid.framework.variable import Variable

# From a number to the factor and the bias of the scale operator that stands for the operation.
AsScale = Callable[[float], tuple[float, float]]


def _emit(anchor: Variable, op_type: str, **arguments: Any) -> Variable:
    return emit_in(anchor.block.program.current_block(), op_type, "tmp", **arguments)


def _filled(like: Variable, value: float, shape: tuple[int, ...]) -> Variable:
    attrs = {"dtype": like.dtype, "value": float(value), "stop_gradient": True}
    if -1 not in shape:
        return _emit(like, "fill_constant", shape=shape, **attrs)
    batch = shape.index(-1)
    sizes = [1 if size < 0 and axis != batch else size for axis, size in enumerate(shape)]
    axes = {"input_dim_idx": batch, "output_dim_idx": batch}
    return _emit(like, "fill_constant_batch_size_like", Input=like, shape=sizes, **axes, **attrs)


def _method(op_type: str, as_scale: AsScale | None = None, swapped: bool = False) -> Any:
    def method(self: Variable, other: Any) -> Variable:
        if not isinstance(other := self._operand(other), Arithmetic):
            if not hasattr(other, "__float__"):
                return NotImplemented
            whole = not self.dtype.is_floating
            if as_scale and isinstance(other, int | float) and not (whole and "div" in op_type):
                if whole and other != int(other):
                    raise ValueError(f"{self.name!r} holds integers, which {other} is not")
                factor, bias = as_scale(float(other))
                return _emit(self, "scale", X=self, scale=factor, bias=bias)
            other = _filled(self, other, self.shape if swapped and not self.like_numpy else (1,))
        elif other.dtype != self.dtype:  # type: ignore[attr-defined]
            other = other.astype(self.dtype)
        x, y = (other, self) if swapped else (self, other)
        by_batch = y.shape[:1] == (-1,) and not self.like_numpy
        return _emit(self, op_type, X=x, Y=y, axis=0 if by_batch else -1)

    return method


class Arithmetic:
    """The part of Variable that builds operators from expressions."""

    # NumPy scalars on the left then leave the operation to the variable.
    __array_ufunc__ = None
    # Whether operands broadcast as in dygraph mode.
    like_numpy = False

    __add__ = __radd__ = _method("elementwise_add", lambda number: (1.0, number))
    __sub__ = _method("elementwise_sub", lambda number: (1.0, -number))
    __rsub__ = _method("elementwise_sub", lambda number: (-1.0, number), swapped=True)
    __mul__ = __rmul__ = _method("elementwise_mul", lambda number: (number, 0.0))
    __truediv__ = __div__ = _method("elementwise_div", lambda number: (1.0 / number, 0.0))
    __rtruediv__ = __rdiv__ = _method("elementwise_div", swapped=True)
    __pow__ = _method("elementwise_pow")
    __rpow__ = _method("elementwise_pow", swapped=True)
    __floordiv__ = _method("elementwise_floordiv")
    __mod__ = _method("elementwise_mod")
    __eq__ = _method("equal")
    __ne__ = _method("not_equal")
    __lt__ = _method("less_than")
    __le__ = _method("less_equal")
    __gt__ = _method("greater_than")
    __ge__ = _method("greater_equal")
    __hash__ = object.__hash__

    def _operand(self, other: Any) -> Any:
        """What stands for the other operand. A translation also takes arrays."""
        return other

    def __neg__(var: Any) -> Variable:
        return _emit(var, "scale", X=var, scale=-1.0, bias=0.0)

    def astype(self: Any, dtype: Any) -> Variable:
        """This variable, cast to another type."""
        return _emit(self, "cast", X=self, in_dtype=self.dtype, out_dtype=VarType.of(dtype))
