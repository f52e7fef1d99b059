"""Arithmetic on layers."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from paddle._src.v2 import activation
from paddle._src.v2.config_base import Layer, arithmetic_rule, named
from paddle._src.v2.layer import identity_projection, mixed, repeat, scaling, slope_intercept


def _unary(prefix: str, act: type[Any]) -> Callable[..., Layer]:
    def function(input: Layer, name: str | None = None) -> Layer:
        return mixed(input=identity_projection(input), name=named(name, prefix), act=act())

    function.__name__, function.__doc__ = prefix, act.__doc__
    return function


abs = _unary("abs", activation.Abs)
exp = _unary("exp", activation.Exp)
log = _unary("log", activation.Log)
reciprocal = _unary("reciprocal", activation.Reciprocal)
relu = _unary("relu", activation.Relu)
sigmoid = _unary("sigmoid", activation.Sigmoid)
softmax = _unary("softmax", activation.Softmax)
sqrt = _unary("sqrt", activation.Sqrt)
square = _unary("square", activation.Square)
tanh = _unary("tanh", activation.Tanh)


@arithmetic_rule
def add(layer: Layer, other: Any) -> Layer:
    """`layer + other`, for a number or a layer. A layer of size 1 is repeated."""
    if isinstance(other, Real):
        return slope_intercept(layer, intercept=float(other))
    if not isinstance(other, Layer):
        raise TypeError(f"a layer can be added to a layer or a number, not {type(other).__name__}")
    if layer.size == 1 < other.size:
        layer, other = other, layer
    if other.size == 1 < layer.size:
        other = repeat(other, layer.size)
    return mixed(input=[identity_projection(layer), identity_projection(other)])


@arithmetic_rule
def multiply(layer: Layer, other: Any) -> Layer:
    """`layer * other`, for a number, or for two layers of which one has size 1."""
    if isinstance(other, Real):
        return slope_intercept(layer, slope=float(other))
    return scaling(other, layer) if layer.size == 1 else scaling(layer, other)
