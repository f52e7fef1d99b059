"""Products, distances and diagonals of vectors and matrices."""

from typing import Any

import numpy as np

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import NUMBERS, WIDE_FLOATS, WIDE_NUMBERS, checked
from paddle._src.fluid.layers.tensor.creation import assign, named_output

__all__ = [
    "addmm",
    "bmm",
    "cross",
    "diag_embed",
    "dist",
    "dot",
    "kron",
    "t",
    "trace",
    "tril",
    "triu",
]


@checked(input=WIDE_FLOATS, x=WIDE_FLOATS, y=WIDE_FLOATS)
def addmm(
    input: Variable,
    x: Variable,
    y: Variable,
    alpha: float = 1.0,
    beta: float = 1.0,
    name: str | None = None,
) -> Variable:
    """`alpha * x @ y + beta * input`, for matrices. `input` broadcasts to the product's shape."""
    return emit("addmm", name, Input=input, X=x, Y=y, Alpha=alpha, Beta=beta)


def bmm(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """`x[i] @ y[i]` for each i: [b, m, k] and [b, k, n] give [b, m, n]."""
    return emit("bmm", name, X=x, Y=y)


@checked(x=WIDE_NUMBERS, y=WIDE_NUMBERS)
def dot(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """The inner product of the vectors `x` and `y`, as [1], or of each pair of rows, as [n, 1]."""
    return emit("dot", name, X=x, Y=y, Out=named_output(name, x.dtype))


def cross(input: Variable, other: Variable, dim: int | None = None) -> Variable:
    """The cross products of the vectors of `input` and `other`, which have one shape.

    The vectors lie along `dim`, by default the first axis of size 3.
    """
    return emit("cross", X=input, Y=other, dim=dim)


@checked(x=NUMBERS, y=NUMBERS, out=NUMBERS)
def kron(
    x: Variable, y: Variable, out: Variable | None = None, name: str | None = None
) -> Variable:
    """The Kronecker product: a copy of `y` times each value of `x`. The sizes of axes multiply."""
    return emit("kron", name, X=x, Y=y, Out=out)


@checked(x=WIDE_FLOATS, y=WIDE_FLOATS, p=(float, int))
def dist(x: Variable, y: Variable, p: float = 2) -> Variable:
    """`sum(abs(x - y) ** p) ** (1 / p)`, of shape [1]. The inputs broadcast.

    Args:
        p: 0 counts the values that differ. Plus or minus infinity is the largest or least gap.
    """
    return emit("dist", X=x, Y=y, p=float(p))


def _check_axes(layer: str, rank: int, dim1: int, dim2: int) -> None:
    if not (-rank <= dim1 < rank and -rank <= dim2 < rank and (dim1 - dim2) % rank):
        raise AssertionError(f"{layer}: {dim1} and {dim2} are not two of {rank} axes")


@checked(input=NUMBERS, out=NUMBERS)
def trace(
    input: Variable,
    offset: int = 0,
    dim1: int = 0,
    dim2: int = 1,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """The sum of a diagonal of the matrices on the axes `dim1` and `dim2`, which disappear.

    Args:
        input: A tensor of two or more axes.
        offset: How far the diagonal is above the main one.
    """
    _check_axes("trace", len(input.shape), dim1, dim2)
    return emit("trace", name, Input=input, offset=offset, dim1=dim1, dim2=dim2, Out=out)


def diag_embed(input: Any, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Variable:
    """Square matrices with the last axis of `input` on a diagonal. It passes no gradient.

    Args:
        input: A variable or an array.
        offset: How far the diagonal is above the main one.
        dim1, dim2: The axes of the result that hold the matrices.
    """
    input = input if isinstance(input, Variable) else assign(np.asarray(input))
    _check_axes("diag_embed", len(input.shape) + 1, dim1, dim2)
    return emit("diag_embed", Input=input, offset=offset, dim1=dim1, dim2=dim2, stop_gradient=True)


def _triangle(layer: str, x: Variable, diagonal: int, name: str | None) -> Variable:
    if len(x.shape) < 2:
        raise ValueError(f"{layer}: input needs at least 2 axes, not {len(x.shape)}")
    out = named_output(LayerHelper(layer, name=name).name, x.dtype)
    return emit("tril_triu", X=x, diagonal=diagonal, lower=layer == "tril", Out=out)


@checked(input=WIDE_NUMBERS, diagonal=(int,))
def tril(input: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    """Zero what is above a diagonal of the last two axes of `input`.

    That diagonal is `diagonal` places above the main one.

    >>> y = layers.tril(layers.ones([2, 3], "int32"))
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [[1, 0, 0], [1, 1, 0]]
    """
    return _triangle("tril", input, diagonal, name)


@checked(input=WIDE_NUMBERS, diagonal=(int,))
def triu(input: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    """Zero what is below a diagonal of the last two axes of `input`.

    That diagonal is `diagonal` places above the main one.

    >>> y = layers.triu(layers.ones([2, 3], "int32"), 1)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [[0, 1, 1], [0, 0, 1]]
    """
    return _triangle("triu", input, diagonal, name)


@checked(input=NUMBERS)
def t(input: Variable, name: str | None = None) -> Variable:
    """The transpose of the matrix `input`. A vector stays as it is."""
    if len(input.shape) > 2:
        raise ValueError(f"t: input has {len(input.shape)} axes, so use transpose")
    layer = LayerHelper("t", name=name)
    return input if len(input.shape) == 1 else layer.emit("transpose2", X=input, axis=[1, 0])
