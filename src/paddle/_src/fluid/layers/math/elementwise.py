"""Arithmetic between tensors, value by value."""

from collections.abc import Callable, Sequence

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import FLOATS, NUMBERS, WIDE_NUMBERS, checked
from paddle._src.fluid.layers.spellings import accepts_2018
from refluid.core.dtypes import numbers
from refluid.ir import VarSpec

__all__ = [
    "elementwise_add",
    "elementwise_div",
    "elementwise_floordiv",
    "elementwise_max",
    "elementwise_min",
    "elementwise_mod",
    "elementwise_mul",
    "elementwise_pow",
    "elementwise_sub",
    "mean",
    "scale",
    "sum",
    "sums",
]


def check_dtypes(layer: str, takes: Callable[[VarSpec], VarSpec], *inputs: Variable) -> None:
    """Apply a rule of `refluid.core.dtypes`, for a layer that is stricter than its operator."""
    for each in inputs:
        try:
            if isinstance(each, Variable):
                takes(each.spec)
        except TypeError as error:
            raise TypeError(f"{layer} of {each.name!r}: {error}") from None


def _elementwise(op_type: str, meaning: str) -> Callable[..., Variable]:
    def layer(
        x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None
    ) -> Variable:
        check_dtypes(op_type, numbers, x, y)
        helper = LayerHelper(op_type, act=act, name=name)
        return helper.append_activation(helper.emit(op_type, X=x, Y=y, axis=axis))

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"""{meaning} Value by value, with broadcasting.

    Args:
        x, y: Tensors of one type. Axes of size 1 are repeated to fit. The LoD of `x` is kept.
        axis: The axis of the longer shape at which the shorter starts. -1 lines up their ends, as
            NumPy does. With `axis=1`, a `y` of shape [C] meets the channels of [N, C, H, W].
        act: The name of an activation to apply to the result, such as "relu".
        name: A prefix for the result's name.

    >>> x, y = fluid.data("x", [2, 3, 4], "int64"), fluid.data("y", [3], "int64")
    >>> layers.{op_type}(x, y, axis=1).shape
    (2, 3, 4)
    """
    return accepts_2018()(layer)


elementwise_add = _elementwise("elementwise_add", "x + y.")
elementwise_sub = _elementwise("elementwise_sub", "x - y.")
elementwise_mul = _elementwise("elementwise_mul", "x * y.")
elementwise_div = _elementwise("elementwise_div", "x / y.")
elementwise_pow = _elementwise("elementwise_pow", "x ** y.")
elementwise_max = _elementwise("elementwise_max", "The greater of x and y.")
elementwise_min = _elementwise("elementwise_min", "The lesser of x and y.")
elementwise_mod = _elementwise("elementwise_mod", "x % y.")
elementwise_floordiv = _elementwise("elementwise_floordiv", "x / y, rounded towards zero.")


@accepts_2018()
@checked(x=(*NUMBERS, "int16", "int8", "uint8"))
def scale(
    x: Variable,
    scale: float | Variable = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """Multiply by a number and add another: `act(scale * x + bias)`.

    Args:
        x: A tensor, whose shape and LoD are kept.
        scale: A number, or a variable of one element.
        bias: A number.
        bias_after_scale: If False, compute `scale * (x + bias)`.
        act: The name of an activation to apply to the result, such as "relu".
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([1, 2]))
    ...     print(layers.scale(x, 10.0, bias=1.0).numpy())
    [11. 21.]
    """
    layer = LayerHelper("scale", act=act, name=name)
    factor = {"ScaleTensor" if isinstance(scale, Variable) else "scale": scale}
    scaled = layer.emit("scale", X=x, **factor, bias=bias, bias_after_scale=bias_after_scale)
    return layer.append_activation(scaled)


@accepts_2018()
@checked(input=WIDE_NUMBERS, out=WIDE_NUMBERS)
def sums(input: Variable | Sequence[Variable], out: Variable | None = None) -> Variable:
    """Add tensors, value by value.

    Args:
        input: A list of tensors of one shape and type.
        out: A variable to write into, which may be one of them.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([1, 2]))
    ...     print(layers.sums([x, x, x]).numpy())
    [3. 6.]
    """
    return emit("sum", X=input, Out=out)


@accepts_2018()
@checked(x=WIDE_NUMBERS)
def sum(x: Variable | Sequence[Variable]) -> Variable:
    """Add tensors of one shape.

    Args:
        x: A list of tensors, which are added value by value. To sum along an axis, use
            `reduce_sum`.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([1, 2]))
    ...     print(layers.sum([x, x]).numpy())
    [2. 4.]
    """
    return sums(x)


@accepts_2018()
@checked(x=FLOATS)
def mean(x: Variable, name: str | None = None) -> Variable:
    """The mean of all the values, with shape [1].

    Args:
        x: A float tensor of any shape.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[1, 2], [3, 6]]))
    ...     print(layers.mean(x).numpy())
    [3.]
    """
    return emit("mean", name, X=x)
