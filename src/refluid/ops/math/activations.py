"""Functions of each value on its own. Where one is clipped, the gradient at the bound is zero."""

from collections.abc import Callable
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.dtypes import floats, numbers
from refluid.core.formulas import functions as fn
from refluid.core.formulas.expressions import Expr
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag, operator
from refluid.core.shapes import product, sizes_fit
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.autodiff.surrogates import with_gradient_of
from refluid.ops.math.named_activations import activation_grad

PreluMode = Literal["all", "channel", "element"]

_pointwise = operator("X -> Out", infer=floats, lod_from="X", tags={Tag.POINTWISE})
_also_of_integers = operator("X -> Out", infer=numbers, lod_from="X", tags={Tag.POINTWISE})


def _define_from_torch(
    name: str, function: Callable[[Tensor], Tensor], formula: Callable[[Expr], Expr] | None = None
) -> None:
    @operator("X -> Out", name=name, infer=floats, lod_from="X", tags={Tag.POINTWISE})
    def pointwise(x: Tensor) -> Tensor:
        return function(x)

    if formula:
        pointwise.formula(formula)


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
_define_from_torch("erf", torch.erf, fn.erf)
_define_from_torch("floor", torch.floor)
_define_from_torch("log", torch.log, fn.log)
_define_from_torch("log1p", torch.log1p, fn.log1p)
_define_from_torch("logsigmoid", F.logsigmoid, fn.logsigmoid)
_define_from_torch("reciprocal", torch.reciprocal, fn.reciprocal)
_define_from_torch("relu", Tensor.relu, fn.relu)
_define_from_torch("rsqrt", torch.rsqrt, fn.rsqrt)
_define_from_torch("sigmoid", Tensor.sigmoid, fn.sigmoid)
_define_from_torch("sign", torch.sign, fn.sign)
_define_from_torch("sin", torch.sin)
_define_from_torch("softplus", F.softplus, fn.softplus)
_define_from_torch("softsign", F.softsign, lambda x: x / (abs(x) + 1))
_define_from_torch("sqrt", torch.sqrt, fn.sqrt)
_define_from_torch("tanh_shrink", F.tanhshrink, lambda x: x - fn.tanh(x))


@_pointwise
def tanh(x: Tensor) -> Tensor:
    return x.tanh()


tanh.formula(fn.tanh)


@tanh.vjp
def _tanh_vjp(grad: Any, out: Any) -> Any:
    return bind(activation_grad, grad, out, activation="tanh")


@_also_of_integers
def abs_(x: Tensor) -> Tensor:
    return x.abs()


abs_.formula(Expr.__abs__)


@_also_of_integers
def exp(x: Tensor) -> Tensor:
    return x.exp() if x.is_floating_point() else x.double().exp().to(x.dtype)


exp.formula(fn.exp)


@_also_of_integers
def square(x: Tensor) -> Tensor:
    return x.square()


square.formula(fn.square)


@operator("X, FactorTensor -> Out", infer=numbers, lod_from="X", no_grad=["FactorTensor"])
def pow_(x: Tensor, factor_tensor: Tensor | None, *, factor: float = 1.0) -> Tensor:
    """Raise to a power, which for integers is first cut to an integer."""
    exponent = factor if factor_tensor is None else factor_tensor.item()
    return x.pow(exponent if x.is_floating_point() else int(exponent))


@pow_.formula
def _pow_formula(x: Expr, factor_tensor: Expr | None, *, factor: float) -> Expr | None:
    power = {2.0: fn.square, 3.0: fn.cube}.get(factor)
    return power(x) if power and not factor_tensor else None


@_pointwise
def mish(x: Tensor, *, threshold: float = 20.0) -> Tensor:
    """`x * tanh(softplus(x))`. Past a positive threshold, softplus is `x` or `exp(x)`."""
    # From 20 on, those differ from softplus by less than float32 can show.
    if not 0 < threshold < 20:
        return F.mish(x)
    softplus = torch.where(x < -threshold, x.clamp_max(0).exp(), F.softplus(x, threshold=threshold))
    return x * softplus.tanh()


mish.formula(lambda x, *, threshold: None if 0 < threshold < 20 else fn.mish(x))


@_pointwise
def round_(x: Tensor) -> Tensor:
    """The nearest whole number. Halves go away from zero."""
    nearest = x.round()
    return torch.where((x - nearest).abs() == 0.5, x.trunc() + x.sign(), nearest)


@_pointwise
def brelu(x: Tensor, *, t_min: float = 0.0, t_max: float = 24.0) -> Tensor:
    return F.hardtanh(x, t_min, t_max)


brelu.formula(lambda x, *, t_min, t_max: fn.hardtanh(x, t_min, t_max) if t_min <= t_max else None)


@_pointwise
def relu6(x: Tensor, *, threshold: float = 6.0) -> Tensor:
    return F.hardtanh(x, 0.0, threshold)


relu6.formula(lambda x, *, threshold: fn.hardtanh(x, 0, threshold) if threshold >= 0 else None)


@_pointwise
def leaky_relu(x: Tensor, *, alpha: float = 0.02) -> Tensor:
    """The greater of `x` and `alpha * x`."""
    return F.leaky_relu(x, alpha) if alpha <= 1 else torch.maximum(x, alpha * x)


leaky_relu.formula(lambda x, *, alpha: fn.leaky_relu(x, alpha) if alpha <= 1 else None)


@_pointwise
def thresholded_relu(x: Tensor, *, threshold: float = 1.0) -> Tensor:
    return F.threshold(x, threshold, 0.0)


thresholded_relu.formula(lambda x, *, threshold: fn.where(x <= threshold, 0, x))


@_pointwise
def soft_relu(x: Tensor, *, threshold: float = 40.0) -> Tensor:
    return F.softplus(F.hardtanh(x, -threshold, threshold))


@soft_relu.formula
def _soft_relu_formula(x: Expr, *, threshold: float) -> Expr | None:
    return fn.softplus(fn.hardtanh(x, -threshold, threshold)) if threshold >= 0 else None


@_pointwise
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


elu.formula(lambda x, *, alpha: fn.elu(x, alpha))


@_pointwise
def selu(
    x: Tensor, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772
) -> Tensor:
    return scale * F.elu(x, alpha)


selu.formula(lambda x, *, scale, alpha: scale * fn.elu(x, alpha))


@_pointwise
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return F.gelu(x, approximate="tanh" if approximate else "none")


gelu.formula(lambda x, *, approximate: fn.tanh_gelu(x) if approximate else fn.gelu(x))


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


hard_sigmoid.formula(lambda x, *, slope, offset: fn.hardtanh(x * slope + offset, 0, 1))


@_pointwise
def stanh(x: Tensor, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    return scale_b * torch.tanh(scale_a * x)


stanh.formula(lambda x, *, scale_a, scale_b: scale_b * fn.tanh(scale_a * x))


@_pointwise
def swish(x: Tensor, *, beta: float = 1.0) -> Tensor:
    return F.silu(x) if beta == 1 else x * torch.sigmoid(beta * x)


swish.formula(lambda x, *, beta: fn.silu(x) if beta == 1 else x * fn.sigmoid(beta * x))


@_pointwise
def hard_swish(
    x: Tensor, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0
) -> Tensor:
    """x * clip(x + offset, 0, threshold) / scale. Past the threshold the gradient is always 1."""
    if (threshold, scale, offset) == (6, 6, 3):
        return F.hardswish(x)
    out = x * F.hardtanh(x + offset, 0.0, threshold) / scale
    return with_gradient_of(torch.where(x + offset < threshold, out, x), out)


@hard_swish.formula
def _hard_swish_formula(x: Expr, *, threshold: float, scale: float, offset: float) -> Expr | None:
    return fn.hardswish(x) if (threshold, scale, offset) == (6, 6, 3) else None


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
