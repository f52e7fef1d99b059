"""Layer norm of a sum, as the compiler fuses it, and the gradients of both forms."""

from typing import Any

import torch
from torch import Tensor

from refluid.core.interpreter import bind
from refluid.core.primitive import Tag, operator
from refluid.core.shapes import product
from refluid.ir import VarSpec
from refluid.ops.math.elementwise import broadcast_shape, elementwise_add
from refluid.ops.nn.norms import layer_norm


def _add_layer_norm_shape(x: VarSpec, residual: VarSpec) -> VarSpec:
    return broadcast_shape(x, residual, axis=-1)


@operator(
    "X, Residual, Scale, Bias -> Y",
    infer=_add_layer_norm_shape,
    lod_from="X",
    tags={Tag.FRESH},
    internal=True,
)
def add_layer_norm(
    x: Tensor,
    residual: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Tensor:
    """`layer_norm` of a sum."""
    total = elementwise_add(x, residual)
    return layer_norm(total, scale, bias, epsilon=epsilon, begin_norm_axis=begin_norm_axis)


def _backward_shape(
    grad: VarSpec, x: VarSpec, residual: VarSpec | None, *, begin_norm_axis: int
) -> tuple[VarSpec, ...]:
    row = x.with_shape(product(grad.shape[begin_norm_axis:]))
    return x, residual or x, row, row


@operator(
    "Grad, X, Residual, Scale -> XGrad, ResidualGrad, ScaleGrad, BiasGrad",
    infer=_backward_shape,
    tags={Tag.FRESH},
    internal=True,
)
def layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    residual: Tensor | None,
    scale: Tensor | None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The moments are computed again."""
    rows = (x if residual is None else x + residual).flatten(begin_norm_axis)
    width = rows.shape[-1:]
    affine = rows.new_ones(width) if scale is None else scale, rows.new_zeros(width)
    _, *moments = torch.native_layer_norm(rows, width, None, None, epsilon)
    d_rows, d_scale, d_bias = torch.ops.aten.native_layer_norm_backward.default(
        grad.reshape(rows.shape), rows, width, *moments, *affine, [True] * 3
    )
    d_sum, other = d_rows.view(grad.shape), x if residual is None else residual
    return d_sum.sum_to_size(x.shape), d_sum.sum_to_size(other.shape), d_scale, d_bias


@add_layer_norm.vjp
def _add_layer_norm_vjp(
    grad: Any, x: Any, residual: Any, scale: Any, bias: Any, *, epsilon: float, begin_norm_axis: int
) -> tuple[Any, ...]:
    attrs: dict[str, Any] = {"epsilon": epsilon, "begin_norm_axis": begin_norm_axis}
    *grads, d_scale, d_bias = bind(layer_norm_backward, grad, x, residual, scale, **attrs)
    return *grads, None if scale is None else d_scale, None if bias is None else d_bias


@layer_norm.vjp
def _layer_norm_vjp(
    grad: Any, x: Any, scale: Any, bias: Any, *, epsilon: float, begin_norm_axis: int
) -> tuple[Any, ...]:
    d_x, _, *affine = _add_layer_norm_vjp(
        grad, x, None, scale, bias, epsilon=epsilon, begin_norm_axis=begin_norm_axis
    )
    return d_x, *affine
