"""Products, norms and diagonals of vectors and matrices."""

import math

import torch
from torch import Tensor

from refluid.core.dtypes import floats, numbers
from refluid.core.primitive import operator
from refluid.core.shapes import axis_of, product, require_shape, scalar_shape, sizes_fit
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec
from refluid.ops.autodiff.surrogates import with_gradient_of

# The value of `dim` that asks `cross` to find its axis.
_FIRST_AXIS_OF_THREE = 9


def _addmm_shape(addend: VarSpec, x: VarSpec, y: VarSpec) -> VarSpec:
    require(addend.rank == floats(x).rank == y.rank == 2, "Input, X and Y must be matrices")
    require_shape("Y", y.shape, (x.shape[1], y.shape[1]))
    shape = x.shape[0], y.shape[1]
    fit = all(size == 1 or sizes_fit(size, full) for size, full in zip(addend.shape, shape))
    require(fit, f"Input does not broadcast to {list(shape)}")
    return x.with_shape(*shape)


@operator("Input, X, Y -> Out", infer=_addmm_shape, lod_from="Input")
def addmm(addend: Tensor, x: Tensor, y: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return torch.addmm(addend, x, y, alpha=alpha, beta=beta)


def _bmm_shape(x: VarSpec, y: VarSpec) -> VarSpec:
    require(floats(x).rank == y.rank == 3, "X and Y must have 3 axes")
    require_shape("Y", y.shape, (x.shape[0], x.shape[2], y.shape[2]))
    return x.with_shape(*x.shape[:2], y.shape[2])


@operator("X, Y -> Out", infer=_bmm_shape, lod_from="X")
def bmm(x: Tensor, y: Tensor) -> Tensor:
    return x.bmm(y)


def _dot_shape(x: VarSpec, y: VarSpec) -> VarSpec:
    require(numbers(x).rank in (1, 2), "X must have one axis or two")
    require_shape("Y", y.shape, x.shape)
    return x.with_shape(*x.shape[:-1], 1)


@operator("X, Y -> Out", infer=_dot_shape)
def dot(x: Tensor, y: Tensor) -> Tensor:
    require_shape("Y", y.shape, x.shape)
    return (x * y).sum(-1, keepdim=True, dtype=x.dtype)


def _cross_shape(x: VarSpec, y: VarSpec, *, dim: int) -> VarSpec:
    require_shape("Y", y.shape, numbers(x).shape)
    sizes = x.shape if dim == _FIRST_AXIS_OF_THREE else [x.shape[axis_of(dim, x.rank)]]
    require(any(sizes_fit(size, 3) for size in sizes), "the vectors must have 3 values")
    return x


@operator("X, Y -> Out", infer=_cross_shape, lod_from="X")
def cross(x: Tensor, y: Tensor, *, dim: int = _FIRST_AXIS_OF_THREE) -> Tensor:
    require_shape("Y", y.shape, x.shape)
    require(3 in x.shape, "the vectors must have 3 values")
    return torch.linalg.cross(x, y, dim=x.shape.index(3) if dim == _FIRST_AXIS_OF_THREE else dim)


def _kron_shape(x: VarSpec, y: VarSpec) -> VarSpec:
    rank = max(numbers(x).rank, y.rank)
    padded = [(1,) * (rank - each.rank) + each.shape for each in (x, y)]
    return x.with_shape(*map(product, zip(*padded)))


@operator("X, Y -> Out", infer=_kron_shape)
def kron(x: Tensor, y: Tensor) -> Tensor:
    return torch.kron(x.contiguous(), y.contiguous())


@operator("X, Y -> Out", infer=lambda x: scalar_shape(floats(x)))
def dist(x: Tensor, y: Tensor, *, p: float = 2.0) -> Tensor:
    """The p-norm of `x - y`. Along each axis, the shorter of them repeats to fill the longer."""
    rank = max(x.ndim, y.ndim)
    x, y = x[(None,) * (rank - x.ndim)], y[(None,) * (rank - y.ndim)]
    if any(max(sizes) % max(min(sizes), 1) for sizes in zip(x.shape, y.shape)):
        raise EnforceNotMet(f"shapes {list(x.shape)} and {list(y.shape)} do not broadcast")
    gaps = _repeated_to(x, y) - _repeated_to(y, x)
    length = torch.linalg.vector_norm(gaps, p).view(1)
    if not math.isinf(p):
        return length
    # Every tied value takes the whole gradient, where torch would share it out.
    return with_gradient_of(torch.where(gaps.abs() == length, gaps.abs(), 0).sum().view(1), length)


def _repeated_to(x: Tensor, other: Tensor) -> Tensor:
    times = [full // size if 1 < size < full else 1 for size, full in zip(x.shape, other.shape)]
    return x.repeat(times) if max(times) > 1 else x


def _p_norm_shape(x: VarSpec, *, porder: float, axis: int, keepdim: bool) -> VarSpec:
    require(0 < porder < math.inf, f"porder must be positive and finite, not {porder}")
    axis = axis_of(axis, floats(x).rank)
    return x.with_shape(*(*x.shape[:axis], *[1] * keepdim, *x.shape[axis + 1 :]) or (1,))


@operator("X -> Out", infer=_p_norm_shape)
def p_norm(
    x: Tensor, *, porder: float = 2.0, axis: int = -1, epsilon: float = 1e-12, keepdim: bool = False
) -> Tensor:
    """The p-norm along an axis. `epsilon` is added to the denominator of the gradient."""
    length = torch.linalg.vector_norm(x, porder, axis, keepdim)
    power = length.detach().pow(porder - 1)
    damping = (power / (power + epsilon)).nan_to_num(1.0)
    return torch.atleast_1d(with_gradient_of(length * damping, length))


def _two_axes(dim1: int, dim2: int, rank: int) -> list[int]:
    axes = sorted({axis_of(dim1, rank), axis_of(dim2, rank)})
    require(len(axes) == 2, "dim1 and dim2 must be different axes")
    return axes


def _trace_shape(x: VarSpec, *, dim1: int, dim2: int) -> VarSpec:
    axes = _two_axes(dim1, dim2, numbers(x).rank)
    return x.with_shape(*[size for axis, size in enumerate(x.shape) if axis not in axes] or [1])


@operator("Input -> Out", infer=_trace_shape)
def trace(x: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return torch.atleast_1d(x.diagonal(offset, dim1, dim2).sum(-1, dtype=x.dtype))


def _diag_embed_shape(x: VarSpec, *, offset: int, dim1: int, dim2: int) -> VarSpec:
    *shape, length = numbers(x).shape
    for axis in _two_axes(dim1, dim2, x.rank + 1):
        shape.insert(axis, -1 if length < 0 else length + abs(offset))
    return x.with_shape(*shape)


@operator("Input -> Out", infer=_diag_embed_shape, no_grad=True)
def diag_embed(x: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return x.diag_embed(offset, dim1, dim2)


def _tril_triu_shape(x: VarSpec) -> VarSpec:
    require(x.rank >= 2, "X must have at least 2 axes")
    return x


@operator("X -> Out", infer=_tril_triu_shape, lod_from="X")
def tril_triu(x: Tensor, *, diagonal: int = 0, lower: bool) -> Tensor:
    return x.tril(diagonal) if lower else x.triu(diagonal)
