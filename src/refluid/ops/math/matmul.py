"""Products between two batches."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from refluid.core.dtypes import floats
from refluid.core.interpreter import bind
from refluid.core.primitive import operator
from refluid.core.shapes import product, require_shape, sizes_fit
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec
from refluid.ops.autodiff.surrogates import with_gradient_of
from refluid.ops.math.linear import linear
from refluid.ops.tensor.reshaping import flatten, reshape_like


def _product_shape(
    x: Sequence[int], y: Sequence[int], transpose_x: bool, transpose_y: bool
) -> tuple[int, ...]:
    *x_batch, rows, inner = (1, *x) if len(x) == 1 else x
    *y_batch, depth, columns = (*y, 1) if len(y) == 1 else y
    if transpose_x:
        rows, inner = inner, rows
    if transpose_y:
        depth, columns = columns, depth
    if not sizes_fit(inner, depth):
        raise EnforceNotMet(f"X has {inner} columns but Y has {depth} rows")
    if x_batch and y_batch and not sizes_fit(product(x_batch), product(y_batch)):
        raise EnforceNotMet(f"X is a batch of {x_batch} matrices but Y of {y_batch}")
    shape = [*(x_batch or y_batch), rows, columns]
    if len(x) == rows == 1:
        del shape[-2]
    if len(y) == columns == 1:
        del shape[-1]
    return tuple(shape) or (1,)


def _matmul_shape(x: VarSpec, y: VarSpec, *, transpose_x: bool, transpose_y: bool) -> VarSpec:
    return x.with_shape(*_product_shape(floats(x).shape, floats(y).shape, transpose_x, transpose_y))


@operator(
    "X, Y -> Out",
    infer=_matmul_shape,
    lod_from="X",
    refuses={"head_number": 1, "fused_reshape_Out": [], "fused_transpose_Out": []},
)
def matmul(
    x: Tensor,
    y: Tensor,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
) -> Tensor:
    """Multiply matrices or batches of them. A vector is a row as `x`, and a column as `y`."""
    shape = _product_shape(x.shape, y.shape, transpose_x, transpose_y)
    x, y = x[None] if x.ndim == 1 else x, y[:, None] if y.ndim == 1 else y
    x, y = x.mT if transpose_x else x, y.mT if transpose_y else y
    if y.ndim == 2:
        out = linear(x.flatten(0, -2), y, None)
    elif x.ndim == 2:
        out = torch.matmul(x, y)
    else:
        out = torch.bmm(x.flatten(0, -3), y.flatten(0, -3))
    return (out if alpha == 1 else out * alpha).reshape(shape)


@matmul.vjp
def _matmul_vjp(
    grad: Any, x: Any, y: Any, *, transpose_x: bool, transpose_y: bool, alpha: float
) -> Any:
    times, left, right = partial(bind, matmul, alpha=alpha), x, grad
    if y.spec.rank == 2 < x.spec.rank and not transpose_x:
        left, right = (bind(flatten, each, axis=x.spec.rank - 1) for each in (x, grad))
    elif not x.spec.rank == y.spec.rank > 1:
        return NotImplemented
    if transpose_x:
        d_x = times(y, grad, transpose_x=transpose_y, transpose_y=True)
    else:
        d_x = times(grad, y, transpose_y=not transpose_y)
    if transpose_y:
        d_y = times(right, left, transpose_x=True, transpose_y=transpose_x)
    else:
        d_y = times(left, right, transpose_x=not transpose_x)
    # Two batches need only hold as many matrices.
    return bind(reshape_like, d_x, x), bind(reshape_like, d_y, y)


def _cos_sim_shape(x: VarSpec, y: VarSpec) -> VarSpec:
    require(floats(x).rank > 1, "X needs at least two axes")
    require_shape("Y", floats(y).shape, (1 if y.shape[0] == 1 else x.shape[0], *x.shape[1:]))
    return x.with_shape(x.shape[0], 1)


def _row_lengths(x: Tensor) -> Tensor:
    squares = x.square().sum(1, keepdim=True)
    return with_gradient_of(squares, squares.clamp_min(1e-8)).sqrt()


@operator("X, Y -> Out", infer=_cos_sim_shape, lod_from="X", scratch=["XNorm", "YNorm"])
def cos_sim(x: Tensor, y: Tensor) -> Tensor:
    """The cosine between each row of `x` and the same row, or the only row, of `y`.

    A length below 1e-4 counts as 1e-4, so a row of zeros gives 0.
    """
    require_shape("Y", y.shape, (1 if len(y) == 1 else len(x), *x.shape[1:]))
    x, y = x.flatten(1), y.flatten(1)
    return (x * y).sum(1, keepdim=True) / (_row_lengths(x) * _row_lengths(y))


@operator(
    "Grad, X, Y, Out -> XGrad, YGrad", infer=lambda grad, x, y: (x, y), no_grad=True, internal=True
)
def cos_sim_grad(grad: Tensor, x: Tensor, y: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
    rows = x.flatten(1), y.flatten(1)
    lengths = [torch.linalg.vector_norm(each, dim=1, keepdim=True).clamp_min(1e-4) for each in rows]
    across, along = grad / (lengths[0] * lengths[1]), grad * out
    for_x, for_y = (
        (other * across).addcmul_(own, along / length.square(), value=-1).sum_to_size(own.shape)
        for own, other, length in zip(rows, rows[::-1], lengths)
    )
    return for_x.reshape(x.shape), for_y.reshape(y.shape)


@cos_sim.vjp
def _cos_sim_vjp(grad: Any, x: Any, y: Any, out: Any) -> Any:
    return tuple(bind(cos_sim_grad, grad, x, y, out))


def _bilinear_tensor_product_shape(
    x: VarSpec, y: VarSpec, weight: VarSpec, bias: VarSpec | None
) -> VarSpec:
    size, x_width, y_width = weight.shape
    require_shape("X", floats(x).shape, (-1, x_width))
    require_shape("Y", y.shape, (x.shape[0], y_width))
    if bias:
        require_shape("Bias", bias.shape, (1, size))
    return x.with_shape(x.shape[0], size)


@operator("X, Y, Weight, Bias -> Out", infer=_bilinear_tensor_product_shape, lod_from="X")
def bilinear_tensor_product(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Column k of a row is x @ weight[k] @ y."""
    require_shape("Y", y.shape, (len(x), weight.shape[2]))
    out = torch.einsum("ni,kij,nj->nk", x, weight, y)
    return out if bias is None else out + bias


def _conv_shift_shape(x: VarSpec, y: VarSpec) -> VarSpec:
    rows, width = floats(x).shape
    require_shape("Y", y.shape, (rows, -1))
    require(y.shape[1] % 2, "Y must have an odd number of columns")
    require(width < 0 or y.shape[1] <= width, "Y must not be wider than X")
    return x


@operator("X, Y -> Out", infer=_conv_shift_shape, lod_from="X")
def conv_shift(x: Tensor, y: Tensor) -> Tensor:
    """Slide each row of `y`, centred, round the same row of `x`."""
    width, taps = x.shape[1], y.shape[1]
    reach = taps // 2
    wrapped = x[:, torch.arange(-reach, width + reach, device=x.device) % width]
    return torch.bmm(wrapped.unfold(1, taps, 1), y.unsqueeze(2)).squeeze(2)
