"""Activations, and other functions of each value on its own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.initializer import Constant
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import (
    FLOATS,
    WIDE_FLOATS,
    WIDE_NUMBERS,
    check_dtype,
    checked,
)
from paddle._src.fluid.layers.spellings import accepts_2018
from paddle._src.fluid.layers.tensor.creation import assign
from refluid.core.interpreter import bind
from refluid.ops import lookup

__all__ = [
    "abs",
    "acos",
    "asin",
    "atan",
    "brelu",
    "ceil",
    "cos",
    "elu",
    "erf",
    "exp",
    "floor",
    "gelu",
    "hard_shrink",
    "hard_sigmoid",
    "hard_swish",
    "leaky_relu",
    "log",
    "logsigmoid",
    "pow",
    "prelu",
    "reciprocal",
    "relu",
    "relu6",
    "round",
    "rsqrt",
    "selu",
    "sigmoid",
    "sign",
    "sin",
    "soft_relu",
    "softmax",
    "softplus",
    "softshrink",
    "softsign",
    "sqrt",
    "square",
    "stanh",
    "swish",
    "tanh",
    "tanh_shrink",
    "thresholded_relu",
]


def _pointwise(op_type: str, meaning: str) -> Callable[..., Variable]:
    op = lookup(op_type)

    def layer(x: Variable, name: str | None = None) -> Variable:
        return bind(op, x) if name is None else emit(op_type, name, X=x)

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"""For each value x, {meaning}.

    Args:
        x: A float tensor, whose shape and LoD are kept.
        name: A prefix for the result's name.
    """
    return accepts_2018()(layer)


abs = _pointwise("abs", "its magnitude")
acos = _pointwise("acos", "its arc cosine")
asin = _pointwise("asin", "its arc sine")
atan = _pointwise("atan", "its arc tangent")
ceil = _pointwise("ceil", "the nearest whole number that is not less")
cos = _pointwise("cos", "its cosine")
exp = _pointwise("exp", "e ** x")
floor = _pointwise("floor", "the nearest whole number that is not greater")
log = checked(x=WIDE_FLOATS)(_pointwise("log", "its natural logarithm"))
logsigmoid = _pointwise("logsigmoid", "log(sigmoid(x))")
reciprocal = _pointwise("reciprocal", "1 / x")
relu = _pointwise("relu", "max(x, 0)")
round = _pointwise("round", "the nearest whole number, with halves going away from zero")
rsqrt = _pointwise("rsqrt", "1 / sqrt(x)")
sigmoid = _pointwise("sigmoid", "1 / (1 + exp(-x))")
sin = _pointwise("sin", "its sine")
softplus = _pointwise("softplus", "log(1 + exp(x))")
softsign = _pointwise("softsign", "x / (1 + abs(x))")
sqrt = _pointwise("sqrt", "its square root")
square = _pointwise("square", "x * x")
tanh = _pointwise("tanh", "its hyperbolic tangent")
tanh_shrink = _pointwise("tanh_shrink", "x - tanh(x)")


def sign(x: Variable | np.ndarray) -> Variable:
    """-1, 0 or 1 for each value.

    Args:
        x: A variable or an array.

    >>> with fluid.dygraph.guard():
    ...     print(layers.sign(np.float32([-5, 0, 2])).numpy())
    [-1.  0.  1.]
    """
    return emit("sign", X=assign(x) if isinstance(x, np.ndarray) else x)


def erf(x: Variable) -> Variable:
    """The Gaussian error function of each value of `x`."""
    return emit("erf", X=x)


@accepts_2018()
@checked(x=WIDE_NUMBERS)
def pow(x: Variable, factor: float | Variable = 1.0, name: str | None = None) -> Variable:
    """Raise each value to one power.

    Args:
        x: A tensor, whose shape and LoD are kept.
        factor: The exponent: a number, or a variable of shape [1] that gets no gradient.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([2, 3]))
    ...     print(layers.pow(x, 2.0).numpy())
    [4. 9.]
    """
    if isinstance(factor, Variable):
        check_dtype("pow", "factor", factor, WIDE_FLOATS)
        factor.stop_gradient = True
        return emit("pow", name, X=x, FactorTensor=factor)
    return emit("pow", name, X=x, factor=factor)


@accepts_2018()
@checked(x=FLOATS)
def brelu(
    x: Variable, t_min: float = 0.0, t_max: float = 24.0, name: str | None = None
) -> Variable:
    """Bound each value by `t_min` and `t_max`.

    Args:
        x: A float tensor, whose shape and LoD are kept.
        t_min: The lower bound.
        t_max: The upper bound.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([-1, 3, 30]))
    ...     print(layers.brelu(x).numpy())
    [ 0.  3. 24.]
    """
    return emit("brelu", name, X=x, t_min=t_min, t_max=t_max)


@accepts_2018()
@checked(x=FLOATS)
def relu6(x: Variable, threshold: float = 6.0, name: str | None = None) -> Variable:
    """Bound each value by 0 and `threshold`.

    Args:
        x: A float tensor, whose shape and LoD are kept.
        threshold: The upper bound.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([-1, 3, 9]))
    ...     print(layers.relu6(x).numpy())
    [0. 3. 6.]
    """
    return emit("relu6", name, X=x, threshold=threshold)


@accepts_2018()
@checked(x=FLOATS)
def leaky_relu(x: Variable, alpha: float = 0.02, name: str | None = None) -> Variable:
    """For each value, x if it is positive, and otherwise `alpha * x`.

    Args:
        x: A float tensor, whose shape and LoD are kept.
        alpha: The slope below zero.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([-2, 3]))
    ...     print(layers.leaky_relu(x, alpha=0.5).numpy())
    [-1.  3.]
    """
    return emit("leaky_relu", name, X=x, alpha=alpha)


@accepts_2018()
@checked(x=FLOATS)
def thresholded_relu(x: Variable, threshold: float | None = None) -> Variable:
    """Zero the values that are not above `threshold`, by default 1.

    Args:
        x: A float tensor, whose shape and LoD are kept.
        threshold: The greatest value that becomes zero.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([1, 2]))
    ...     print(layers.thresholded_relu(x).numpy())
    [0. 2.]
    """
    return emit("thresholded_relu", X=x, threshold=threshold)


@accepts_2018()
@checked(x=FLOATS)
def soft_relu(x: Variable, threshold: float = 40.0, name: str | None = None) -> Variable:
    """`log(1 + exp(clip(x, -threshold, threshold)))`."""
    return emit("soft_relu", name, X=x, threshold=threshold)


@accepts_2018()
@checked(x=FLOATS)
def elu(x: Variable, alpha: float = 1.0, name: str | None = None) -> Variable:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere.

    Args:
        x: A float tensor, whose shape and LoD are kept.
        alpha: The result tends to `-alpha` far below zero.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([-100, 3]))
    ...     print(layers.elu(x).numpy())
    [-1.  3.]
    """
    return emit("elu", name, X=x, alpha=alpha)


@checked(x=WIDE_FLOATS)
def selu(
    x: Variable, scale: float | None = None, alpha: float | None = None, name: str | None = None
) -> Variable:
    """`scale * elu(x, alpha)`. The defaults, about 1.0507 and 1.6733, make it self-normalizing."""
    return emit("selu", name, X=x, scale=scale, alpha=alpha)


def gelu(x: Variable, approximate: bool = False) -> Variable:
    """`x * (1 + erf(x / sqrt(2))) / 2`, or with `approximate` the usual formula with tanh."""
    return emit("gelu", X=x, approximate=approximate)


@accepts_2018()
@checked(x=FLOATS)
def hard_shrink(x: Variable, threshold: float | None = None) -> Variable:
    """Zero the values of `x` within `threshold` of zero, by default 0.5."""
    return emit("hard_shrink", X=x, threshold=threshold)


@accepts_2018(ignored=["name"])
@checked(x=FLOATS)
def softshrink(x: Variable, alpha: float | None = None) -> Variable:
    """Move each value of `x` towards zero by `alpha`, by default 0.5, stopping at zero."""
    return emit("softshrink", X=x, **{"lambda": alpha})


@accepts_2018()
@checked(x=FLOATS)
def hard_sigmoid(
    x: Variable, slope: float = 0.2, offset: float = 0.5, name: str | None = None
) -> Variable:
    """`slope * x + offset`, bounded by 0 and 1."""
    return emit("hard_sigmoid", name, X=x, slope=slope, offset=offset)


@accepts_2018()
@checked(x=FLOATS)
def stanh(
    x: Variable, scale_a: float = 0.67, scale_b: float = 1.7159, name: str | None = None
) -> Variable:
    """`scale_b * tanh(scale_a * x)`."""
    return emit("stanh", name, X=x, scale_a=scale_a, scale_b=scale_b)


@accepts_2018()
@checked(x=FLOATS)
def swish(x: Variable, beta: float = 1.0, name: str | None = None) -> Variable:
    """x * sigmoid(beta * x).

    Args:
        x: A float tensor, whose shape and LoD are kept.
        beta: The sharpness: a great one comes close to `relu`.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([4]))
    ...     print(layers.swish(x, beta=0.0).numpy())
    [2.]
    """
    return emit("swish", name, X=x, beta=beta)


@checked(x=FLOATS)
def hard_swish(
    x: Variable,
    threshold: float = 6.0,
    scale: float = 6.0,
    offset: float = 3.0,
    name: str | None = None,
) -> Variable:
    """`x * clip(x + offset, 0, threshold) / scale`."""
    return emit("hard_swish", name, X=x, threshold=threshold, scale=scale, offset=offset)


@checked(x=WIDE_FLOATS)
def prelu(x: Variable, mode: str, param_attr: Any = None, name: str | None = None) -> Variable:
    """`max(x, 0) + slope * min(x, 0)`, with learned slopes.

    Args:
        mode: "all" has one slope, "channel" one for each of axis 1, and "element" one for each
            value of a sample.
        param_attr: The ParamAttr of the slopes, which start at 0.25.

    >>> _ = layers.prelu(fluid.data("x", [None, 3, 8, 8]), "channel", param_attr="slopes")
    >>> fluid.default_main_program().global_block().var("slopes").shape
    (1, 3, 1, 1)
    """
    layer = LayerHelper("prelu", x=x, name=name)
    row = layer.input("x").shape[1:]
    shapes = {"all": [1], "channel": [1, *row[:1], 1, 1], "element": [1, *row]}
    if mode not in shapes:
        raise ValueError(f"prelu: mode is 'all', 'channel' or 'element', not {mode!r}")
    slopes = layer.create_parameter(param_attr, shapes[mode], "float32", False, Constant(0.25))
    return layer.emit("prelu", X=x, Alpha=slopes, mode=mode)


@accepts_2018(
    "input param_attr bias_attr use_cudnn name",
    renamed={"x": "input"},
    ignored=["param_attr", "bias_attr"],
)
@checked(input=FLOATS)
def softmax(
    input: Variable, use_cudnn: bool = False, name: str | None = None, axis: int = -1
) -> Variable:
    """Turn scores into probabilities: `exp(input) / sum(exp(input), axis)`.

    Args:
        input: A float tensor, whose shape and LoD are kept.
        use_cudnn: Does not change the result.
        name: A prefix for the names of the variables that it creates.
        axis: The axis along which the result sums to 1.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[0, np.log(3)]]))
    ...     print(layers.softmax(x).numpy())
    [[0.25       0.75000006]]
    """
    return emit("softmax", name, X=input, axis=axis)
