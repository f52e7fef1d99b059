"""Arithmetic, comparisons and logic between two tensors, with Fluid's broadcasting."""

from collections.abc import Callable, Sequence
from operator import add, and_, eq, ge, gt, le, lt, mul, ne, not_, or_, sub, truediv, xor

import torch
from torch import Tensor

from refluid.core.dtypes import booleans
from refluid.core.formulas import functions as fn
from refluid.core.formulas.expressions import Expr
from refluid.core.formulas.operands import Operand
from refluid.core.primitive import Primitive, operator
from refluid.core.shapes import same_size, shapes_fit, sizes_fit
from refluid.core.sparse import SparseRows
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec, VarType


def _align_shape(shape: Sequence[int], rank: int, axis: int) -> tuple[int, ...]:
    """An operand's shape, padded with ones so that it starts at `axis`."""
    start = rank - len(shape) if axis == -1 else axis
    padded = (1,) * start + tuple(shape)
    if start < 0 or any(size != 1 for size in padded[rank:]):
        raise EnforceNotMet(f"shape {list(shape)} does not fit rank {rank} at axis {axis}")
    return (padded + (1,) * rank)[:rank]


def aligned(x: Tensor, y: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The operands, shaped so that torch broadcasts them as Fluid does."""
    if x.dtype != y.dtype:
        raise EnforceNotMet(f"X is {x.dtype} but Y is {y.dtype}")
    if axis == -1 or (x.ndim == y.ndim and (axis == 0 or x.shape == y.shape)):
        return x, y
    if x.ndim == y.ndim:
        sizes = y.shape[: max((i + 1 for i, size in enumerate(y.shape) if size != 1), default=0)]
        if sizes != x.shape[axis : axis + len(sizes)]:
            raise EnforceNotMet(f"shape {list(y.shape)} is not in {list(x.shape)} at axis {axis}")
    if x.ndim >= y.ndim:
        return x, y.reshape(_align_shape(y.shape, x.ndim, axis))
    return x.reshape(_align_shape(x.shape, y.ndim, axis)), y


def broadcast_shape(x: VarSpec, y: VarSpec, *, axis: int) -> VarSpec:
    if not (x.rank and y.rank):
        return x
    left, right = x.shape, y.shape
    if x.rank < y.rank:
        left = _align_shape(left, y.rank, axis)
    elif y.rank < x.rank or not (shapes_fit(left, right) or -1 in right[y.rank - axis :]):
        right = _align_shape(right, x.rank, axis)
    pairs = list(zip(left, right))
    fit = all(1 in pair or sizes_fit(*pair) for pair in pairs)
    require(fit, f"shapes {list(x.shape)} and {list(y.shape)} do not broadcast at axis {axis}")
    return x.with_shape(*(_broadcast_size(*pair) for pair in pairs))


def _broadcast_size(first: int, second: int) -> int:
    if second == 1 or same_size(first, second):
        return first
    if first == 1:
        return second
    return max(int(first), int(second))


def _compare_shape(x: VarSpec, y: VarSpec, *, axis: int) -> VarSpec:
    return broadcast_shape(x, y, axis=axis).with_dtype(VarType.BOOL)


_arithmetic = operator("X, Y -> Out", infer=broadcast_shape, lod_from="X")


@_arithmetic
def elementwise_add(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """Add. The shorter operand lines up with the longer one at `axis`, or else at its end.

    Between different shapes of one rank, it is `y`, without its trailing ones, that moves.
    """
    return x.add(y) if axis == -1 and x.dtype is y.dtype else torch.add(*aligned(x, y, axis))


@elementwise_add.rowwise
def _bias_rows(x: VarSpec, y: VarSpec, *, axis: int) -> list[str]:
    return ["X"] if y.rank == 1 and x.rank and axis % x.rank else []


@_arithmetic
def elementwise_sub(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    return torch.sub(*aligned(x, y, axis))


@_arithmetic
def elementwise_mul(x: Tensor | SparseRows, y: Tensor, *, axis: int = -1) -> Tensor | SparseRows:
    """Multiply. A sparse gradient stays sparse when one number scales it."""
    if isinstance(x, SparseRows):
        if y.numel() == 1:
            return x._replace(values=x.values * y.reshape(()))
        x = x.dense()
    return x.mul(y) if axis == -1 and x.dtype is y.dtype else torch.mul(*aligned(x, y, axis))


@_arithmetic
def elementwise_div(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """Divide. Integer quotients are rounded towards zero."""
    return torch.div(*aligned(x, y, axis), rounding_mode=None if x.is_floating_point() else "trunc")


@_arithmetic
def elementwise_pow(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    return torch.pow(*aligned(x, y, axis))


@_arithmetic
def elementwise_max(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """The greater value. In a tie, `y` takes the gradient."""
    x, y = aligned(x, y, axis)
    return torch.where(x > y, x, y)


@_arithmetic
def elementwise_min(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """The lesser value. In a tie, `y` takes the gradient."""
    x, y = aligned(x, y, axis)
    return torch.where(x < y, x, y)


def _declare_formula(op: Primitive, combine: Callable[[Expr, Expr], Expr]) -> None:
    @op.formula
    def formula(x: Operand, y: Operand, *, axis: int) -> Expr | None:
        room = abs(x.spec.rank - y.spec.rank)
        if not -1 <= axis <= room:
            return None
        trailing = 0 if axis == -1 else room - axis
        if x.spec.rank < y.spec.rank:
            return combine(x.unsqueezed(trailing), y)
        return combine(x, y.unsqueezed(trailing))


_declare_formula(elementwise_add, add)
_declare_formula(elementwise_sub, sub)
_declare_formula(elementwise_mul, mul)
_declare_formula(elementwise_div, truediv)
_declare_formula(elementwise_max, lambda x, y: fn.where(x > y, x, y))
_declare_formula(elementwise_min, lambda x, y: fn.where(x < y, x, y))


@operator("X, Y -> Out", infer=broadcast_shape, lod_from="X", no_grad=True)
def elementwise_floordiv(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """Divide, rounding towards zero whatever the name says."""
    return torch.div(*aligned(x, y, axis), rounding_mode="trunc")


@operator("X, Y -> Out", infer=broadcast_shape, lod_from="X", no_grad=True)
def elementwise_mod(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """The remainder: with the sign of `y` for floats, and of `x` for integers."""
    return (torch.remainder if x.is_floating_point() else torch.fmod)(*aligned(x, y, axis))


def _define_comparison(
    name: str, compare: Callable[[Tensor, Tensor], Tensor], scalars: Callable[..., bool]
) -> Primitive:
    @operator("X, Y -> Out", name=name, infer=_compare_shape, lod_from="X", no_grad=True)
    def comparison(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
        return compare(*aligned(x, y, axis))

    comparison.on_scalars(lambda: scalars)
    return comparison


def _equal(x: Tensor, y: Tensor) -> Tensor:
    # Fluid takes floats within 1e-8 of each other as equal.
    return (x == y) | ((x - y).abs() < 1e-8) if x.is_floating_point() else x == y


_define_comparison("equal", _equal, eq)
_define_comparison("not_equal", lambda x, y: ~_equal(x, y), ne)
less_than = _define_comparison("less_than", torch.lt, lt)
_define_comparison("less_equal", torch.le, le)
_define_comparison("greater_than", torch.gt, gt)
_define_comparison("greater_equal", torch.ge, ge)


def _logical_shape(x: VarSpec, y: VarSpec) -> VarSpec:
    return broadcast_shape(booleans(x), booleans(y), axis=-1)


def _define_logical(
    name: str, combine: Callable[[Tensor, Tensor], Tensor], scalars: Callable[..., bool]
) -> None:
    @operator("X, Y -> Out", name=name, infer=_logical_shape, lod_from="X", no_grad=True)
    def logic(x: Tensor, y: Tensor) -> Tensor:
        return combine(x, y)

    logic.on_scalars(lambda: scalars)


_define_logical("logical_and", torch.logical_and, and_)
_define_logical("logical_or", torch.logical_or, or_)
_define_logical("logical_xor", torch.logical_xor, xor)


@operator("X -> Out", infer=booleans, lod_from="X", no_grad=True)
def logical_not(x: Tensor) -> Tensor:
    return torch.logical_not(x)


logical_not.on_scalars(lambda: not_)


def _minus_shape(x: VarSpec, y: VarSpec) -> VarSpec:
    require(shapes_fit(x.shape, y.shape), "X and Y must have one shape")
    return x


@operator("X, Y -> Out", infer=_minus_shape, lod_from="X")
def minus(x: Tensor, y: Tensor) -> Tensor:
    require(x.shape == y.shape, "X and Y must have one shape")
    return x - y


def _equal_reduce_shape(x: VarSpec, y: VarSpec, *, axis: int) -> VarSpec:
    return _compare_shape(x, y, axis=axis).with_shape(1)


@operator("X, Y -> Out", infer=_equal_reduce_shape, no_grad=True)
def equal_reduce(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """Whether all values are equal."""
    return _equal(*aligned(x, y, axis)).all().view(1)


def _allclose_shape(x: VarSpec, other: VarSpec) -> VarSpec:
    return _minus_shape(x, other).with_shape(1).with_dtype(VarType.BOOL)


@operator("Input, Other -> Out", infer=_allclose_shape, no_grad=True)
def allclose(
    x: Tensor, other: Tensor, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    require(x.shape == other.shape, "Input and Other must have one shape")
    return x.isclose(other, rtol, atol, equal_nan).all().view(1)
