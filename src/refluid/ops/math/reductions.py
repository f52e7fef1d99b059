"""Sums, extremes and other summaries along axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from refluid.core.dtypes import booleans, floats, numbers
from refluid.core.interpreter import bind
from refluid.core.modes import is_transformed
from refluid.core.primitive import Primitive, operator
from refluid.core.shapes import axis_of
from refluid.core.values import TORCH_DTYPES, Ragged
from refluid.errors import EnforceNotMet
from refluid.ir import NO_LOD, VarSpec, VarType
from refluid.ops.autodiff.surrogates import with_gradient_of

# Takes a tensor, its axes to reduce in rising order, and whether to keep them.
Reducer = Callable[[Tensor, list[int], bool], Tensor]


def reduced_axes(rank: int, dim: Sequence[int], reduce_all: bool) -> list[int]:
    if reduce_all or not dim:
        return list(range(rank))
    return sorted({axis_of(axis, rank) for axis in dim})


def _define_reduction(
    name: str, reduce: Reducer, check_dtype: Callable[[VarSpec], VarSpec] = numbers
) -> Primitive:
    def reduce_shape(
        x: VarSpec,
        *,
        dim: Sequence[int],
        keep_dim: bool,
        reduce_all: bool,
        out_dtype: VarType | None,
    ) -> VarSpec:
        x = check_dtype(x.with_dtype(out_dtype or x.dtype))
        axes = reduced_axes(x.rank, dim, reduce_all)
        kept = [axis for axis in range(x.rank) if keep_dim or axis not in axes]
        shape = tuple(1 if axis in axes else x.shape[axis] for axis in kept)
        return VarSpec(shape or (1,), x.dtype, lod_level=0 if 0 in axes else x.lod_level)

    @operator("X -> Out", name=name, infer=reduce_shape, no_grad=check_dtype is booleans)
    def reduction(
        x: Ragged,
        *,
        dim: Sequence[int] = (0,),
        keep_dim: bool = False,
        reduce_all: bool = False,
        out_dtype: VarType | None = None,
    ) -> Ragged:
        """The LoD stays unless the first axis is reduced."""
        rows = x.rows.to(TORCH_DTYPES[out_dtype]) if out_dtype else x.rows
        axes = reduced_axes(rows.ndim, dim, reduce_all)
        out = reduce(rows, axes, keep_dim)
        return Ragged(out if out.ndim else out.view(1), x.lod if axes[0] else NO_LOD)

    return reduction


def _sum(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    return x.sum(axes, keep, dtype=x.dtype)


def _mean(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    if x.is_floating_point():
        return x.mean(axes, keep)
    return _sum(x, axes, keep).div(math.prod(x.shape[a] for a in axes), rounding_mode="trunc")


def _prod(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    for axis in reversed(axes):
        x = x.prod(axis, keep, dtype=x.dtype)
    return x


def _frobenius_norm(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    return torch.linalg.vector_norm(x, 2, axes, keep)


def _extreme(extremum: Reducer) -> Reducer:
    def reduce(x: Tensor, axes: list[int], keep: bool) -> Tensor:
        if not all(x.shape[axis] for axis in axes):
            raise EnforceNotMet("an empty axis has no greatest or least value")
        best = extremum(x.detach(), axes, True)
        if x.requires_grad or (is_transformed() and x.is_floating_point()):
            # Every tied value takes the whole gradient, where torch would share it out.
            best = with_gradient_of(torch.where(x == best, x, 0).sum(axes, True), best)
        return best if keep else best.squeeze(axes)

    return reduce


reduce_sum = _define_reduction("reduce_sum", _sum)
reduce_mean = _define_reduction("reduce_mean", _mean)
_define_reduction("reduce_prod", _prod)
_define_reduction("reduce_max", _extreme(torch.amax))
_define_reduction("reduce_min", _extreme(torch.amin))
_define_reduction("frobenius_norm", _frobenius_norm, floats)
_define_reduction("reduce_all", torch.all, booleans)
_define_reduction("reduce_any", torch.any, booleans)


@operator("Grad, X -> Out", infer=lambda grad, x: x, shape_only=["X"], no_grad=["X"], internal=True)
def reduction_grad(grad: Tensor, x: Tensor, *, axes: Sequence[int], mean: bool) -> Tensor:
    """The gradient of a sum or a mean along these axes."""
    grad = grad.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return (grad / math.prod(x.shape[axis] for axis in axes) if mean else grad).expand(x.shape)


def _define_vjp(op: Primitive, mean: bool) -> None:
    @op.vjp
    def rule(grad: Any, x: Any, *, dim: Sequence[int], reduce_all: bool) -> Any:
        if grad.spec.dtype is not x.spec.dtype:
            return NotImplemented
        return bind(
            reduction_grad, grad, x, axes=reduced_axes(x.spec.rank, dim, reduce_all), mean=mean
        )


_define_vjp(reduce_sum, mean=False)
_define_vjp(reduce_mean, mean=True)


def _cumsum_shape(x: VarSpec, *, axis: int) -> VarSpec:
    axis_of(axis, x.rank)
    return numbers(x)


@operator("X -> Out", infer=_cumsum_shape, lod_from="X")
def cumsum(x: Tensor, *, axis: int = -1, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Running sums, which with `exclusive` stop short of each value."""
    if reverse:
        return cumsum(x.flip(axis), axis=axis, exclusive=exclusive).flip(axis)
    if exclusive and x.shape[axis]:
        zeros = torch.zeros_like(x.narrow(axis, 0, 1))
        x = torch.cat([zeros, x.narrow(axis, 0, x.shape[axis] - 1)], axis)
    return x.cumsum(axis, dtype=x.dtype)


def _predicate_shape(x: VarSpec) -> VarSpec:
    return numbers(x).with_shape(1).with_dtype(VarType.BOOL)


_predicate_op = operator("X -> Out", infer=_predicate_shape, no_grad=True)


@_predicate_op
def isfinite(x: Tensor) -> Tensor:
    """Whether every value is finite."""
    return x.isfinite().all().view(1)


@_predicate_op
def isinf(x: Tensor) -> Tensor:
    """Whether any value is infinite."""
    return x.isinf().any().view(1)


@_predicate_op
def isnan(x: Tensor) -> Tensor:
    """Whether any value is NaN."""
    return x.isnan().any().view(1)
