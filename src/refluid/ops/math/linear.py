"""Products of a batch of rows with a matrix."""

import math
from typing import Literal

from torch import Tensor

from refluid import kernels
from refluid.core.primitive import operator
from refluid.core.shapes import product, sizes_fit
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.kernels import Packed


def _multiplied(x: VarSpec, y: VarSpec, *, x_num_col_dims: int, y_num_col_dims: int) -> VarSpec:
    require(0 < x_num_col_dims < x.rank, f"X needs more than {x_num_col_dims} axes")
    require(0 < y_num_col_dims < y.rank, f"Y needs more than {y_num_col_dims} axes")
    columns, rows = product(x.shape[x_num_col_dims:]), product(y.shape[:y_num_col_dims])
    require(sizes_fit(columns, rows), f"X has {columns} columns but Y has {rows} rows")
    return x.with_shape(*x.shape[:x_num_col_dims], *y.shape[y_num_col_dims:])


def _as_matrix(x: Tensor, row_axes: int) -> Tensor:
    if x.ndim == 2 and row_axes == 1:
        return x
    return x.reshape(math.prod(x.shape[:row_axes]), math.prod(x.shape[row_axes:]))


@operator("X, Y -> Out", infer=_multiplied, lod_from="X")
def mul(x: Tensor, y: Tensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Tensor:
    """Multiply two tensors as matrices, whose rows are the given numbers of leading axes."""
    out = kernels.linear(_as_matrix(x, x_num_col_dims), _as_matrix(y, y_num_col_dims))
    return out.view(*x.shape[:x_num_col_dims], *y.shape[y_num_col_dims:])


def _connected(x: VarSpec, weight: VarSpec, *, in_num_col_dims: int) -> VarSpec:
    if in_num_col_dims == -1 and x.shape:  # As a matmul, which also takes a vector.
        return x.with_shape(*x.shape[:-1], weight.shape[1])
    return _multiplied(x, weight, x_num_col_dims=in_num_col_dims, y_num_col_dims=1)


@operator(
    "Input, W, Bias -> Out", infer=_connected, lod_from="Input", refuses={"padding_weights": False}
)
def fc(
    x: Tensor,
    weight: Tensor | Packed,
    bias: Tensor | None,
    *,
    in_num_col_dims: int = 1,
    activation_type: Literal["", "relu", "tanh", "sigmoid"] = "",
) -> Tensor:
    """A product, a bias and an activation in one step."""
    rows = _as_matrix(x, in_num_col_dims)
    out = kernels.linear(rows, weight, bias, activation_type or "identity")
    return out if in_num_col_dims == 1 else out.view(*x.shape[:in_num_col_dims], out.shape[1])


fc.rowwise(lambda x: ["Input"] if x.rank > 1 else [])


def _fc_stack_shape(x: VarSpec, weights: list[VarSpec], *, in_num_col_dims: int) -> VarSpec:
    return x.with_shape(*x.shape[:in_num_col_dims], weights[-1].shape[1]) if x.shape else x


@operator("Input, W, Bias -> Out", infer=_fc_stack_shape, lod_from="Input", internal=True)
def fc_stack(
    x: Tensor,
    weights: list[Tensor],
    biases: list[Tensor | None],
    *,
    in_num_col_dims: int,
    activations: list[str],
) -> Tensor:
    """Several of `fc`, each reading the one before."""
    out = kernels.linear_stack(_as_matrix(x, in_num_col_dims), weights, biases, activations)
    return out if in_num_col_dims == 1 else out.view(*x.shape[:in_num_col_dims], out.shape[1])
