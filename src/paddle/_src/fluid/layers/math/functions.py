"""The functions of tensors that 1.8 added under PyTorch's names."""

import math
from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import (
    FLOATS,
    WIDE_FLOATS,
    WIDE_NUMBERS,
    check_dtype,
    check_type,
    checked,
)
from paddle._src.fluid.layers.math.reductions import reduce_sum
from paddle._src.fluid.layers.tensor.creation import assign
from refluid.ir import VarType

__all__ = [
    "addcmul",
    "allclose",
    "clamp",
    "elementwise_equal",
    "log1p",
    "log_softmax",
    "logsumexp",
    "mish",
]


@checked(x=WIDE_FLOATS)
def log1p(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """`log(1 + x)`, which stays exact near 0."""
    return emit("log1p", name, X=x, Out=out)


@checked(x=WIDE_FLOATS, threshold=(float, int))
def mish(x: Variable, threshold: float = 20, name: str | None = None) -> Variable:
    """`x * tanh(softplus(x))`.

    Args:
        threshold: Above it softplus counts as `x`, and below its negative as `exp(x)`.
    """
    if threshold <= 0:
        raise AssertionError(f"mish: threshold must be positive, not {threshold}")
    return emit("mish", name, X=x, threshold=threshold)


@checked(x=WIDE_FLOATS, out=WIDE_FLOATS)
def logsumexp(
    x: Variable,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """`log(sum(exp(x)))` along the axes `dim`, by default all. It overflows where `exp` does.

    With `keepdim`, those axes stay, with size 1.
    """
    return emit("log", name, X=reduce_sum(emit("exp", X=x), dim, keepdim), Out=out)


def log_softmax(
    input: Variable, axis: int | None = None, dtype: Any = None, name: str | None = None
) -> Variable:
    """`log(softmax(input))` along `axis`, by default the last, after any cast to `dtype`."""
    layer = LayerHelper("log_softmax", name=name)
    if dtype is not None:
        input = layer.emit("cast", X=input, in_dtype=input.dtype, out_dtype=VarType.of(dtype))
    check_dtype("log_softmax", "input", input, FLOATS)
    return layer.emit("log", X=layer.emit("softmax", X=input, axis=-1 if axis is None else axis))


@checked(min=(float, Variable), max=(float, Variable))
def clamp(
    input: Variable,
    min: float | Variable | None = None,
    max: float | Variable | None = None,
    output: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """Bound each value of `input` by `min`, `max` or both.

    Args:
        min, max: A float, or a variable of shape [1].
        output: A variable to write the result to.
    """
    if min is None and max is None:
        raise AssertionError("clamp: give min, max or both")
    bounds: dict[str, Any] = {"min": -math.inf, "max": math.inf}
    for side, bound in (("min", min), ("max", max)):
        if isinstance(bound, Variable):
            check_dtype("clamp", side, bound, (*WIDE_FLOATS, "int32"))
            bounds[side.title()] = bound
        elif bound is not None:
            bounds[side] = bound
    return LayerHelper("clamp", name=name).emit("clip", X=input, Out=output, **bounds)


@checked(input=WIDE_NUMBERS, tensor1=WIDE_NUMBERS, tensor2=WIDE_NUMBERS)
def addcmul(
    input: Variable,
    tensor1: Variable,
    tensor2: Variable,
    value: float = 1.0,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """`input + value * tensor1 * tensor2`. For integers, `value` must be an int."""
    check_type("addcmul", "value", value, float if input.dtype.is_floating else int)
    result = emit(
        "elementwise_add", X=input, Y=emit("elementwise_mul", X=tensor1, Y=tensor2) * value
    )
    return result if out is None else assign(result, out)


def elementwise_equal(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """`x == y`, value by value."""
    return LayerHelper("elementwise_equal", name=name).emit("equal", X=x, Y=y, stop_gradient=True)


@checked(rtol=(float,), atol=(float,), equal_nan=(bool,))
def allclose(
    input: Variable,
    other: Variable,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Variable:
    """Whether `abs(input - other) <= atol + rtol * abs(other)` everywhere, with shape [1].

    Args:
        equal_nan: Whether two NaNs are close.
    """
    return emit(
        "allclose", name, Input=input, Other=other, rtol=rtol, atol=atol, equal_nan=equal_nan
    )
