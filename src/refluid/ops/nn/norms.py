"""Norms, and the operators that bound or rescale values by them."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.dtypes import floats, floats_along_axis
from refluid.core.formulas import functions as fn
from refluid.core.formulas.expressions import Expr
from refluid.core.primitive import operator
from refluid.core.shapes import product, scalar_shape, sizes_fit
from refluid.core.sparse import SparseRows
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec


def _map_values(x: Tensor | SparseRows, change: Callable[[Tensor], Tensor]) -> Tensor | SparseRows:
    if not isinstance(x, SparseRows):
        return change(x)
    merged = x.merged()
    return merged._replace(values=change(merged.values))


@operator("X, Min, Max -> Out", infer=floats, lod_from="X", no_grad=["Min", "Max"])
def clip(
    x: Tensor | SparseRows,
    min_tensor: Tensor | None,
    max_tensor: Tensor | None,
    *,
    min: float,
    max: float,
) -> Tensor | SparseRows:
    """Bound each value. One that is at a bound, or past it, gets no gradient."""
    low = min if min_tensor is None else min_tensor.item()
    high = max if max_tensor is None else max_tensor.item()
    if low > high:
        raise EnforceNotMet(f"min, {low}, is greater than max, {high}")
    return _map_values(x, lambda values: F.hardtanh(values, low, high))


@clip.formula
def _clip_formula(x: Expr, *bounds: Expr | None, min: float, max: float) -> Expr | None:
    return fn.hardtanh(x, min, max) if min <= max and not any(bounds) else None


def _clip_by_norm_shape(x: VarSpec, *, max_norm: float) -> VarSpec:
    require(max_norm > 0, f"max_norm must be positive, not {max_norm}")
    return floats(x)


@operator("X -> Out", infer=_clip_by_norm_shape, lod_from="X", no_grad=True)
def clip_by_norm(x: Tensor | SparseRows, *, max_norm: float) -> Tensor | SparseRows:
    """Scale a tensor down, if need be, until its L2 norm is `max_norm`."""

    def scaled(values: Tensor) -> Tensor:
        return values * (max_norm / values.square().sum().sqrt()).clamp_max(1)

    return _map_values(x, scaled)


@operator("X -> Out", infer=scalar_shape)
def squared_l2_norm(x: Tensor | SparseRows) -> Tensor:
    values = x.row_totals() if isinstance(x, SparseRows) else x
    return values.square().sum().view(1)


@operator("X -> Out", infer=scalar_shape)
def l1_norm(x: Tensor) -> Tensor:
    return x.abs().sum().view(1)


@operator("X -> Out", infer=floats_along_axis, scratch=["Norm"])
def norm(x: Tensor, *, axis: int, epsilon: float = 1e-10) -> Tensor:
    """Scale to unit length along an axis. `epsilon` is added to the squared length."""
    return x / (x.square().sum(axis, keepdim=True) + epsilon).sqrt()


def _layer_norm_shape(
    x: VarSpec, scale: VarSpec | None, bias: VarSpec | None, *, begin_norm_axis: int
) -> VarSpec:
    floats(x)
    require(0 < begin_norm_axis < x.rank, f"begin_norm_axis must be from 1 to {x.rank - 1}")
    size = product(x.shape[begin_norm_axis:])
    fit = all(sizes_fit(product(each.shape), size) for each in (scale, bias) if each)
    require(fit, f"Scale and Bias must hold {size} values")
    return x


@operator(
    "X, Scale, Bias -> Y", infer=_layer_norm_shape, lod_from="X", scratch=["Mean", "Variance"]
)
def layer_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Tensor:
    """Give the axes from `begin_norm_axis` mean 0 and variance 1, then scale and shift them."""
    rows = x.flatten(begin_norm_axis)
    out = torch.layer_norm(rows, rows.shape[-1:], scale, bias, epsilon)
    return out if rows is x else out.view(x.shape)
