"""Constants, grids and random tensors, under NumPy's and PyTorch's names.

`device` is a hint that changes nothing: every layer runs on the executor's place.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from paddle._src.fluid.framework import Variable, as_list
from paddle._src.fluid.framework.defaults import device_guard
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import (
    INTEGERS,
    NUMBERS,
    WIDE_FLOATS,
    check_dtype,
    checked,
)
from paddle._src.fluid.layers.tensor.creation import (
    Integers,
    assign,
    fill_constant,
    integer_arguments,
    named_output,
)
from paddle._src.fluid.layers.tensor.joining import stack
from refluid.ir import VarType

__all__ = [
    "eye",
    "full",
    "full_like",
    "linspace",
    "meshgrid",
    "randint",
    "randn",
    "randperm",
    "rank",
    "size",
]


def _result_type(layer: str, dtype: Any, allowed: Collection[str], out: Variable | None) -> VarType:
    chosen = VarType.of(dtype)
    if chosen.numpy.name not in allowed:
        raise TypeError(f"{layer}: dtype must be {' or '.join(allowed)}, not {chosen.numpy}")
    if out is not None:
        check_dtype(layer, "out", out, [chosen.numpy.name])
    return chosen


def _with_stop_gradient(result: Variable, stop_gradient: bool) -> Variable:
    result.stop_gradient = stop_gradient
    return result


@checked(shape=(Variable, list, tuple))
def full(
    shape: Integers,
    fill_value: float | Variable,
    out: Variable | None = None,
    dtype: Any = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """A tensor of this `shape`, full of `fill_value`. Its `dtype` is float32 by default."""
    dtype = _result_type("full", "float32" if dtype is None else dtype, (*NUMBERS, "bool"), out)
    if out is None:
        out = LayerHelper("full", name=name).create_variable_for_type_inference(dtype)
    with device_guard(device):
        return _with_stop_gradient(fill_constant(shape, dtype, fill_value, out=out), stop_gradient)


def full_like(
    input: Variable,
    fill_value: float,
    out: Variable | None = None,
    dtype: Any = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """`fill_value` in the shape and LoD of `input`. Its `dtype` is by default the input's too."""
    dtype = input.dtype if dtype is None else dtype
    dtype = _result_type("full_like", dtype, (*NUMBERS, "bool"), None)
    layer = LayerHelper("full_like", name=name)
    result = layer.emit("fill_any_like", X=input, value=fill_value, dtype=dtype, Out=out)
    return _with_stop_gradient(result, stop_gradient)


def eye(
    num_rows: int,
    num_columns: int | None = None,
    batch_shape: list[int] | None = None,
    dtype: Any = "float32",
) -> Variable:
    """Ones on the diagonal and zeros elsewhere, as `[*batch_shape, num_rows, num_columns]`.

    Args:
        num_columns: By default `num_rows`.
        dtype: The result's type.

    >>> y = layers.eye(2, 3, dtype="int32")
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [[1, 0, 0], [0, 1, 0]]
    """
    num_columns = num_rows if num_columns is None else num_columns
    if not all(isinstance(count, int) and count >= 0 for count in (num_rows, num_columns)):
        raise TypeError("eye: num_rows and num_columns must be integers that are not negative")
    if not isinstance(batch_shape, list | None) or min(batch_shape or [1]) <= 0:
        raise TypeError(f"eye: batch_shape must be a list of positive sizes, not {batch_shape!r}")
    out = emit(
        "eye",
        num_rows=num_rows,
        num_columns=num_columns,
        dtype=VarType.of(dtype),
        stop_gradient=True,
    )
    for count in reversed(batch_shape or []):
        out = stack([out] * count)
    return out


@checked(start=(Variable, float, int), stop=(Variable, float, int), num=(Variable, float, int))
def linspace(
    start: float | Variable, stop: float | Variable, num: int | Variable, dtype: Any
) -> Variable:
    """`num` evenly spaced numbers from `start` to `stop`, both included.

    Args:
        dtype: That of the bounds that are numbers. The result has the dtype of `start`.
    """

    def as_variable(argument: str, value: Any, dtype: Any, allowed: Collection[str]) -> Variable:
        variable = value if isinstance(value, Variable) else fill_constant([1], dtype, value)
        check_dtype("linspace", argument, variable, allowed)
        return variable

    return emit(
        "linspace",
        Start=as_variable("start", start, dtype, WIDE_FLOATS),
        Stop=as_variable("stop", stop, dtype, WIDE_FLOATS),
        Num=as_variable("num", num, "int32", ["int32"]),
    )


@checked(input=NUMBERS)
def meshgrid(input: Sequence[Variable], name: str | None = None) -> list[Variable]:
    """For k vectors, k grids with an axis for each vector. Grid i varies as vector i does.

    Args:
        input: The list of vectors.

    >>> rows, columns = layers.meshgrid([fluid.data("a", [2]), fluid.data("b", [3])])
    >>> rows.shape
    (2, 3)
    """
    if not isinstance(input, list | tuple):
        raise TypeError(f"meshgrid: input must be a list, not {type(input).__name__}")
    return as_list(emit("meshgrid", name, X=list(input)))


def rank(input: Variable) -> Variable:
    """The number of axes that `input` declares, as int32 of shape [1]."""
    return assign(np.array([len(input.shape)], "int32"))


def size(input: Variable) -> Variable:
    """The number of values in `input`, as int64 of shape [1]."""
    return emit("size", Input=input)


@checked(shape=(list, tuple, Variable))
def randint(
    low: int,
    high: int | None = None,
    shape: Integers | None = None,
    out: Variable | None = None,
    dtype: Any = None,
    device: str | None = None,
    stop_gradient: bool = False,
    seed: int = 0,
    name: str | None = None,
) -> Variable:
    """Integers spread evenly over [low, high), or over [0, low) if there is no `high`.

    Args:
        low, high: Python integers.
        shape: By default [1].
        dtype: int32, or by default int64.
        seed: Gives the same numbers at every run, unless it is 0.
    """
    dtype = _result_type("randint", "int64" if dtype is None else dtype, INTEGERS, out)
    low, high = (0, low) if high is None else (low, high)
    if low >= high:
        raise ValueError(f"randint: low, {low}, must be below high, {high}")
    shape = [1] if shape is None else shape
    given = as_list(shape)
    if not given or any(not isinstance(each, Variable) and each <= 0 for each in given):
        raise AssertionError(f"randint: shape must list positive sizes, not {shape}")
    layer = LayerHelper("randint", name=name)
    sizes = integer_arguments(shape, "shape", "ShapeTensor", "ShapeTensorList", layer)
    out = named_output(name, dtype) if out is None else out
    with device_guard(device):
        result = layer.emit("randint", **sizes, low=low, high=high, dtype=dtype, seed=seed, Out=out)
    return _with_stop_gradient(result, stop_gradient)


@checked(shape=(list, tuple))
def randn(
    shape: Sequence[int],
    out: Variable | None = None,
    dtype: Any = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """Standard normal values in this `shape`, new at each run. `dtype` is float32 or float64."""
    if not shape:
        raise AssertionError("randn: shape cannot be empty")
    dtype = _result_type("randn", "float32" if dtype is None else dtype, WIDE_FLOATS, out)
    with device_guard(device):
        layer = LayerHelper("randn", name=name)
        result = layer.emit("gaussian_random", shape=shape, dtype=dtype, Out=out)
    return _with_stop_gradient(result, stop_gradient)


@checked(stop_gradient=(bool,))
def randperm(
    n: int,
    out: Variable | None = None,
    dtype: Any = "int64",
    device: str | None = None,
    stop_gradient: bool = True,
    seed: int = 0,
) -> Variable:
    """The integers below `n` in a random order, which a `seed` other than 0 fixes.

    `dtype` is int32 or int64.
    """
    if n < 1:
        raise ValueError(f"randperm: n must be positive, not {n}")
    dtype = _result_type("randperm", dtype, INTEGERS, out)
    with device_guard(device):
        return emit("randperm", n=n, dtype=dtype, seed=seed, Out=out, stop_gradient=stop_gradient)
