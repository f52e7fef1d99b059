"""The operators on shadows: float64 copies of integers, which autograd can record."""

from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.values import TORCH_DTYPES
from refluid.ir import VarType
from refluid.ops.autodiff.surrogates import with_gradient_of
from refluid.ops.math.elementwise import aligned, broadcast_shape


@operator("X -> Out", infer=lambda x: x.with_dtype(VarType.FP64), lod_from="X", internal=True)
def read_shadow(x: Tensor | None, *, dtype: VarType) -> Tensor | None:
    """The numbers in float64. Their gradient is cast to `dtype` and back."""
    if x is None:
        return None
    out = x.double().view_as(x)
    if out.requires_grad:
        # A negative float has no defined value as an unsigned byte, but a negative integer has.
        wide = TORCH_DTYPES[dtype if dtype is VarType.BOOL else VarType.INT64]
        out.register_hook(lambda grad: grad.to(wide).to(TORCH_DTYPES[dtype]).double())
    return out


@operator(
    "Surrogate, X -> Out",
    infer=lambda _, x, *, dtype: x.with_dtype(dtype),
    lod_from="X",
    no_grad=["X"],
    internal=True,
)
def straight_through(surrogate: Tensor, x: Tensor, *, dtype: VarType = VarType.FP64) -> Tensor:
    """X as `dtype`, differentiated as Surrogate."""
    return with_gradient_of(surrogate.to(TORCH_DTYPES[dtype]), x)


@operator("X, Y -> Out", infer=broadcast_shape, lod_from="X", internal=True)
def shadow_div(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """Has the gradient of an integer division, in which Y's share uses the rounded quotient."""
    x, y = aligned(x, y, axis)
    divisor = y.detach()
    return x / divisor - y / divisor * (x.detach() / divisor).trunc()
