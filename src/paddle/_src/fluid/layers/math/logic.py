"""Comparisons and logic, value by value. Each can write into a variable that exists."""

from collections.abc import Callable

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.arguments import WIDE_NUMBERS, check_dtype
from paddle._src.fluid.layers.spellings import accepts_2018

__all__ = [
    "equal",
    "greater_equal",
    "greater_than",
    "less_equal",
    "less_than",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "not_equal",
]


def _compare(op_type: str, x: Variable, y: Variable, cond: Variable | None) -> Variable:
    check_dtype(op_type, "x", x, WIDE_NUMBERS)
    check_dtype(op_type, "y", y, WIDE_NUMBERS)
    return emit(op_type, X=x, Y=y, Out=cond, stop_gradient=cond is None)


@accepts_2018("x y cond")
def less_than(
    x: Variable, y: Variable, force_cpu: bool | None = None, cond: Variable | None = None
) -> Variable:
    """Whether `x < y`, value by value.

    Args:
        x: A tensor.
        y: A tensor of the same type, which is broadcast against `x`.
        force_cpu: Has no effect.
        cond: A bool variable to write into, such as the condition of a `While`.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([1, 2]))
    ...     y = layers.assign(np.float32([2, 2]))
    ...     print(layers.less_than(x, y).numpy())
    [ True False]
    """
    if not isinstance(force_cpu, bool | None):
        raise TypeError(f"less_than: force_cpu is a bool, not {force_cpu!r:.60}")
    return _compare("less_than", x, y, cond)


def _comparison(op_type: str, sign: str) -> Callable[..., Variable]:
    def layer(x: Variable, y: Variable, cond: Variable | None = None) -> Variable:
        return _compare(op_type, x, y, cond)

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"""Whether `x {sign} y`, value by value.

    Args:
        x, y: Tensors of one type, which are broadcast against each other.
        cond: A bool variable to write into, such as the condition of a `While`.
    """
    return layer


equal = accepts_2018()(_comparison("equal", "=="))
not_equal = _comparison("not_equal", "!=")
less_equal = _comparison("less_equal", "<=")
greater_than = _comparison("greater_than", ">")
greater_equal = _comparison("greater_equal", ">=")


@accepts_2018()
def logical_and(
    x: Variable, y: Variable, out: Variable | None = None, name: str | None = None
) -> Variable:
    """Whether both are true.

    Args:
        x, y: Bool tensors.
        out: A bool variable to write into.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([0, 1, 2]))
    ...     print(layers.logical_and(x > 0, x < 2).numpy())
    [False  True False]
    """
    return emit("logical_and", name, X=x, Y=y, Out=out)


@accepts_2018()
def logical_or(
    x: Variable, y: Variable, out: Variable | None = None, name: str | None = None
) -> Variable:
    """Whether either is true.

    Args:
        x, y: Bool tensors.
        out: A bool variable to write into.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([0, 1, 2]))
    ...     print(layers.logical_or(x < 1, x > 1).numpy())
    [ True False  True]
    """
    return emit("logical_or", name, X=x, Y=y, Out=out)


@accepts_2018()
def logical_xor(
    x: Variable, y: Variable, out: Variable | None = None, name: str | None = None
) -> Variable:
    """Whether exactly one of `x` and `y` is true, value by value."""
    return emit("logical_xor", name, X=x, Y=y, Out=out)


@accepts_2018()
def logical_not(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """Whether it is false.

    Args:
        x: A bool tensor.
        out: A bool variable to write into.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([0, 1]))
    ...     print(layers.logical_not(x > 0).numpy())
    [ True False]
    """
    return emit("logical_not", name, X=x, Out=out)
