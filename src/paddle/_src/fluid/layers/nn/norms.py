"""Layers that bound values, or rescale them by their norm."""

import math
from numbers import Real
from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.initializer import Constant
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import FLOATS, WIDE_FLOATS, checked
from paddle._src.fluid.layers.spellings import accepts_2018

__all__ = ["clip", "clip_by_norm", "l2_normalize", "layer_norm"]


def _clipped(op_type: str, x: Variable, name: str | None, **bounds: float) -> Variable:
    """Here `name` is that of the result itself."""
    layer = LayerHelper(op_type, name=name)
    out = None if name is None else layer.create_variable(name=name)
    return layer.emit(op_type, X=x, Out=out, **bounds)


@accepts_2018()
@checked(x=FLOATS)
def clip(x: Variable, min: float, max: float, name: str | None = None) -> Variable:
    """Bound each value by `min` and `max`.

    Args:
        x: A float tensor, whose shape and LoD are kept.
        min: The least value of the result.
        max: The greatest.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([-3, 0.5, 3]))
    ...     print(layers.clip(x, -1.0, 1.0).numpy())
    [-1.   0.5  1. ]
    """
    return _clipped("clip", x, name, min=min, max=max)


@accepts_2018()
@checked(x=WIDE_FLOATS, max_norm=(Real,))
def clip_by_norm(x: Variable, max_norm: float, name: str | None = None) -> Variable:
    """Scale `x` down, if need be, until the L2 norm of all its values is `max_norm`.

    >>> y = layers.clip_by_norm(layers.assign(np.float32([6, 8])), 5.0)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [3.0, 4.0]
    """
    return _clipped("clip_by_norm", x, name, max_norm=max_norm)


@checked(x=WIDE_FLOATS)
def l2_normalize(
    x: Variable, axis: int | None, epsilon: float = 1e-12, name: str | None = None
) -> Variable:
    """Scale to unit length along an axis: `x / sqrt(sum(x ** 2, axis) + epsilon)`.

    Args:
        x: A float tensor, whose shape is kept.
        axis: The axis. None means 1, and a vector always uses its only one.
        epsilon: Keeps the divisor above zero.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[3, 4]]))
    ...     print(layers.l2_normalize(x, axis=1).numpy())
    [[0.6 0.8]]
    """
    layer = LayerHelper("l2_normalize", x=x, name=name)
    if len(layer.input("x").shape) == 1:
        axis = 0
    return layer.emit("norm", X=x, axis=1 if axis is None else axis, epsilon=epsilon)


@checked(input=WIDE_FLOATS)
def layer_norm(
    input: Variable,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """Normalize each sample over its last axes: `gain * (x - mean) / sqrt(variance + epsilon) +
    bias`.

    Args:
        input: A float tensor, whose shape is kept.
        scale: Whether there is a gain.
        shift: Whether there is a bias.
        begin_norm_axis: The first of the axes over which the mean and variance are taken.
        epsilon: Added to the variance.
        param_attr: The ParamAttr of the gain, a flat vector over those axes that starts at 1.
        bias_attr: The ParamAttr of the bias, of the same shape, which starts at 0.
        act: The name of an activation to apply to the result, such as "relu".
        name: A prefix for the names of the variables that it creates.

    >>> y = layers.layer_norm(layers.assign(np.float32([[1, 5]])), epsilon=0.0)
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> exe.run(fetch_list=[y])[0].tolist()
    [[-1.0, 1.0]]
    """
    layer = LayerHelper("layer_norm", input=input, act=act, name=name)
    dtype = layer.input_dtype()
    shape = [math.prod(input.shape[begin_norm_axis:])]
    gain = layer.create_parameter(param_attr, shape, dtype, False, Constant(1.0)) if scale else None
    bias = layer.create_parameter(bias_attr, shape, dtype, is_bias=True) if shift else None
    mean, variance = (layer.create_variable_for_type_inference(dtype, True) for _ in range(2))
    slots = {"X": input, "Scale": gain, "Bias": bias, "Mean": mean, "Variance": variance}
    out = layer.emit("layer_norm", **slots, epsilon=epsilon, begin_norm_axis=begin_norm_axis)
    return layer.append_activation(out)
