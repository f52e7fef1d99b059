"""Matmuls of a batch of rows with a matrix."""

import math
from typing import Any, Literal

from torch import Tensor

from refluid.core.checks import check_size, matrix_shape
from refluid.core.interpreter import bind
from refluid.core.primitive import Primitive, Tag, operator
from refluid.core.shapes import axis_size, product, sizes_fit
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec
from refluid.ops.math.named_activations import ACTIVATIONS, GELUS, activation_grad, activation_named
from refluid.ops.math.reductions import reduce_sum
from refluid.ops.tensor.reshaping import flatten, reshape_like, transpose


def matmul_shape(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[int, int, int]:
    """The rows, depth and width of `x @ weight + bias`, which must fit together."""
    left, right = x.shape, weight.shape
    if not (len(left) == len(right) == 2 and left[1] == right[0]):
        shapes = list(matrix_shape("x", x)), list(matrix_shape("the weight", weight))
        raise EnforceNotMet(f"cannot multiply shapes {shapes[0]} and {shapes[1]}")
    if bias is not None:
        check_size("the bias", bias, right[1])
    return left[0], right[0], right[1]


def _linear_shape(x: VarSpec, weight: VarSpec) -> VarSpec:
    return x.with_shape(axis_size(x, 0), axis_size(weight, -1))


@operator("X, W, Bias -> Out", infer=_linear_shape, weights=["W"], tags={Tag.FRESH}, internal=True)
def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, *, activation: str = "identity"
) -> Tensor:
    """`activation(x @ weight + bias)`, for a matrix `x`."""
    width = matmul_shape(x, weight, bias)[2]
    if bias is None:
        out = x.mm(weight)
    else:
        out = (bias if bias.dim() == 1 else bias.reshape(width)).addmm(x, weight)
    if activation == "identity":
        return out
    return (GELUS.get(activation) or activation_named(activation))(out)


def _mul_shape(x: VarSpec, y: VarSpec, *, x_num_col_dims: int, y_num_col_dims: int) -> VarSpec:
    require(0 < x_num_col_dims < x.rank, f"X needs more than {x_num_col_dims} axes")
    require(0 < y_num_col_dims < y.rank, f"Y needs more than {y_num_col_dims} axes")
    columns, rows = product(x.shape[x_num_col_dims:]), product(y.shape[:y_num_col_dims])
    require(sizes_fit(columns, rows), f"X has {columns} columns but Y has {rows} rows")
    return x.with_shape(*x.shape[:x_num_col_dims], *y.shape[y_num_col_dims:])


def as_matrix(x: Tensor, row_axes: int) -> Tensor:
    if x.ndim == 2 and row_axes == 1:
        return x
    return x.reshape(math.prod(x.shape[:row_axes]), math.prod(x.shape[row_axes:]))


@operator("X, Y -> Out", infer=_mul_shape, lod_from="X")
def mul(x: Tensor, y: Tensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Tensor:
    """Multiply two tensors as matrices, whose rows are the given numbers of leading axes."""
    out = linear(as_matrix(x, x_num_col_dims), as_matrix(y, y_num_col_dims), None)
    return out.view(*x.shape[:x_num_col_dims], *y.shape[y_num_col_dims:])


def _fc_shape(x: VarSpec, weight: VarSpec, *, in_num_col_dims: int) -> VarSpec:
    if in_num_col_dims == -1 and x.shape:  # As a matmul, which also takes a vector.
        return x.with_shape(*x.shape[:-1], weight.shape[1])
    return _mul_shape(x, weight, x_num_col_dims=in_num_col_dims, y_num_col_dims=1)


@operator(
    "Input, W, Bias -> Out",
    infer=_fc_shape,
    lod_from="Input",
    refuses={"padding_weights": False},
    weights=["W"],
    tags={Tag.FRESH},
)
def fc(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    in_num_col_dims: int = 1,
    activation_type: Literal["", "relu", "tanh", "sigmoid", "gelu", "gelu_tanh"] = "",
) -> Tensor:
    """A matmul, a bias and an activation in one step."""
    rows = as_matrix(x, in_num_col_dims)
    out = linear(rows, weight, bias, activation=activation_type or "identity")
    return out if in_num_col_dims == 1 else out.view(*x.shape[:in_num_col_dims], out.shape[1])


fc.rowwise(lambda x: ["Input"] if x.rank > 1 else [])


@fc.vjp
def fc_vjp(
    grad: Any,
    x: Any,
    weight: Any,
    bias: Any,
    out: Any,
    *,
    in_num_col_dims: int,
    activation_type: str,
    multiply: Primitive = linear,
) -> Any:
    if activation_type:
        if activation_type not in ACTIVATIONS:
            return NotImplemented
        grad = bind(activation_grad, grad, out, activation=activation_type)
    rows, axis = x, in_num_col_dims % x.spec.rank
    if (x.spec.rank, axis) != (2, 1):
        rows, grad = bind(flatten, x, axis=axis), bind(flatten, grad, axis=axis)
    d_x = bind(multiply, grad, bind(transpose, weight, axis=(1, 0)))
    d_weight = bind(multiply, bind(transpose, rows, axis=(1, 0)), grad)
    d_bias = bias and bind(reduce_sum, grad, dim=(0,))
    if bias and bias.spec.rank != 1:
        d_bias = bind(reshape_like, d_bias, bias)
    return d_x if rows is x else bind(reshape_like, d_x, x), d_weight, d_bias
