"""Functions of each value on its own. Where one is clipped, the gradient at the bound is zero."""

from collections.abc import Callable
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.dtypes import floats, numbers
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag, operator
from refluid.core.shapes import product, sizes_fit
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.autodiff.surrogates import with_gradient_of

PreluMode = Literal["all", "channel", "element"]

_pointwise = operator("X -> Out", infer=floats, lod_from="X", tags={Tag.POINTWISE})
_also_of_integers = operator("X -> Out", infer=numbers, lod_from="X", tags={Tag.POINTWISE})


def _define_from_torch(name: str, function: Callable[[Tensor], Tensor]) -> None:
    @operator("X -> Out", name=name, infer=floats, lod_from="X", tags={Tag.POINTWISE})
    def pointwise(x: Tensor) -> Tensor:
        return function(x)


_define_from_torch("acos", torch.acos)
_define_from_torch("asin", torch.asin)
_define_from_torch("atan", torch.atan)
_define_from_torch("acosh", torch.acosh)
_define_from_torch("asinh", torch.asinh)
_define_from_torch("atanh", torch.atanh)
_define_from_torch("cosh", torch.cosh)
_define_from_torch("expm1", torch.expm1)
_define_from_torch("sinh", torch.sinh)
_define_from_torch("tan", torch.tan)
_define_from_torch("ceil", torch.ceil)
_define_from_torch("cos", torch.cos)
_define_from_torch("erf", torch.erf)
_define_from_torch("floor", torch.floor)
_define_from_torch("log", torch.log)
_define_from_torch("log1p", torch.log1p)
_define_from_torch("logsigmoid", F.logsigmoid)
_define_from_torch("reciprocal", torch.reciprocal)
_define_from_torch("relu", Tensor.relu)
_define_from_torch("rsqrt", torch.rsqrt)
_define_from_torch("sigmoid", Tensor.sigmoid)
_define_from_torch("sign", torch.sign)
_define_from_torch("sin", torch.sin)
_define_from_torch("softplus", F.softplus)
_define_from_torch("softsign", F.softsign)
_define_from_torch("sqrt", torch.sqrt)
_define_from_torch("tanh_shrink", F.tanhshrink)


@_pointwise
def tanh(x: Tensor) -> Tensor:
    return x.tanh()


@operator("Grad, Out -> XGrad", infer=floats, lod_from="Grad", internal=True)
def tanh_backward(grad: Tensor, out: Tensor) -> Tensor:
    """`grad * (1 - out * out)`, in one pass."""
    return torch.ops.aten.tanh_backward.default(grad, out)


@tanh.vjp
def _tanh_vjp(grad: Any, out: Any) -> Any:
    return bind(tanh_backward, grad, out)


@_also_of_integers
def abs_(x: Tensor) -> Tensor:
    return x.abs()


@_also_of_integers
def exp(x: Tensor) -> Tensor:
    return x.exp() if x.is_floating_point() else x.double().exp().to(x.dtype)


@_also_of_integers
def square(x: Tensor) -> Tensor:
    return x.square()


@operator("X, FactorTensor -> Out", infer=numbers, lod_from="X", no_grad=["FactorTensor"])
def pow_(x: Tensor, factor_tensor: Tensor | None, *, factor: float = 1.0) -> Tensor:
    """Raise to a power, which for integers is first cut to an integer."""
    exponent = factor if factor_tensor is None else factor_tensor.item()
    return x.pow(exponent if x.is_floating_point() else int(exponent))


@_pointwise
def mish(x: Tensor, *, threshold: float = 20.0) -> Tensor:
    """`x * tanh(softplus(x))`. Past a positive threshold, softplus is `x` or `exp(x)`."""
    # From 20 on, those differ from softplus by less than float32 can show.
    if not 0 < threshold < 20:
        return F.mish(x)
    softplus = torch.where(x < -threshold, x.clamp_max(0).exp(), F.softplus(x, threshold=threshold))
    return x * softplus.tanh()


@_pointwise
def round_(x: Tensor) -> Tensor:
    """The nearest whole number. Halves go away from zero."""
    nearest = x.round()
    return torch.where((x - nearest).abs() == 0.5, x.trunc() + x.sign(), nearest)


@_pointwise
def brelu(x: Tensor, *, t_min: float = 0.0, t_max: float = 24.0) -> Tensor:
    return F.hardtanh(x, t_min, t_max)


@_pointwise
def relu6(x: Tensor, *, threshold: float = 6.0) -> Tensor:
    return F.hardtanh(x, 0.0, threshold)


@_pointwise
def leaky_relu(x: Tensor, *, alpha: float = 0.02) -> Tensor:
    """The greater of `x` and `alpha * x`."""
    return F.leaky_relu(x, alpha) if alpha <= 1 else torch.maximum(x, alpha * x)


@_pointwise
def thresholded_relu(x: Tensor, *, threshold: float = 1.0) -> Tensor:
    return F.threshold(x, threshold, 0.0)


@_pointwise
def soft_relu(x: Tensor, *, threshold: float = 40.0) -> Tensor:
    return F.softplus(F.hardtanh(x, -threshold, threshold))


@_pointwise
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


@_pointwise
def selu(
    x: Tensor, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772
) -> Tensor:
    return scale * F.elu(x, alpha)


@_pointwise
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return F.gelu(x, approximate="tanh" if approximate else "none")


@_pointwise
def hard_shrink(x: Tensor, *, threshold: float = 0.5) -> Tensor:
    return F.hardshrink(x, threshold)


@_pointwise
def softshrink(x: Tensor, *, lambda_: float = 0.5) -> Tensor:
    """Move each value towards zero by `lambda_`, stopping at zero."""
    return F.softshrink(x, lambda_)


@_pointwise
def hard_sigmoid(x: Tensor, *, slope: float = 0.2, offset: float = 0.5) -> Tensor:
    return F.hardtanh(x * slope + offset, 0.0, 1.0)


@_pointwise
def stanh(x: Tensor, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    return scale_b * torch.tanh(scale_a * x)


@_pointwise
def swish(x: Tensor, *, beta: float = 1.0) -> Tensor:
    return F.silu(x) if beta == 1 else x * torch.sigmoid(beta * x)


@_pointwise
def hard_swish(
    x: Tensor, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0
) -> Tensor:
    """x * clip(x + offset, 0, threshold) / scale. Past the threshold the gradient is always 1."""
    if (threshold, scale, offset) == (6, 6, 3):
        return F.hardswish(x)
    out = x * F.hardtanh(x + offset, 0.0, threshold) / scale
    return with_gradient_of(torch.where(x + offset < threshold, out, x), out)


def _prelu_shape(x: VarSpec, alpha: VarSpec, *, mode: PreluMode) -> VarSpec:
    needed = 1 if mode == "all" else x.shape[1] if mode == "channel" else product(x.shape[1:])
    require(sizes_fit(product(alpha.shape), needed), f"mode {mode!r} needs {needed} slopes")
    return floats(x)


@operator("X, Alpha -> Out", infer=_prelu_shape, lod_from="X")
def prelu(x: Tensor, alpha: Tensor, *, mode: PreluMode = "all") -> Tensor:
    """Scale negative values by one slope, by one a channel, or by one for each place in a row."""
    slopes = alpha.reshape(-1).to(x.dtype)
    if mode == "element" and x.ndim > 2:
        return F.prelu(x.flatten(1), slopes).view(x.shape)
    return F.prelu(x, slopes)
