"""The scalar functions that formulas are made of.

Each is one torch call, and its derivative is torch's own, also at ties, infinities and NaN. So a
formula that mirrors an operator's reference has that reference's gradient.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.formulas.expressions import Expr, call
from refluid.errors import EnforceNotMet, require


class ScalarFunction(NamedTuple):
    reference: Callable[..., Tensor]
    # From `(grad, out, *args)` to a gradient or None for each of the leading arguments.
    vjp: Callable[..., Any] | None


FUNCTIONS: dict[str, ScalarFunction] = {}
# Some functions in terms of the others, which are all that a backend has to generate.
EXPANSIONS: dict[str, Callable[..., Expr]] = {}


def _define(
    name: str,
    reference: Callable[..., Tensor],
    vjp: Callable[..., Any] | None = None,
    expansion: Callable[..., Expr] | None = None,
) -> Callable[..., Expr]:
    FUNCTIONS[name] = ScalarFunction(reference, vjp)
    if expansion:
        EXPANSIONS[name] = expansion
    return partial(call, name)


def _add_alike(x: Tensor, y: Tensor) -> Tensor:
    """A sum that does not broadcast, and leaves out an empty term."""
    if bool(x.numel()) != bool(y.numel()):
        return x if x.numel() else y
    require(x.shape == y.shape, "the shapes differ")
    return x + y


def _shaped_like(x: Tensor, like: Tensor) -> Tensor:
    if x.shape != like.shape:
        raise EnforceNotMet(f"the shapes {list(like.shape)} and {list(x.shape)} differ")
    return x


_define("add", operator.add, lambda g, out, x, y: (g, g))
_define("sub", operator.sub, lambda g, out, x, y: (g, -g))
_define("mul", operator.mul, lambda g, out, x, y: (g * y, g * x))
_define("div", operator.truediv, lambda g, out, x, y: (g / y, -g * (out / y)))
_define("neg", operator.neg, lambda g, out, x: -g)
_define("abs", torch.abs, lambda g, out, x: g * sign(x))
_define("gt", operator.gt)
_define("ge", operator.ge)
_define("and", operator.and_)
equal = _define("eq", operator.eq)
add_alike = _define("add_alike", _add_alike, lambda g, out, x, y: (g, g), operator.add)
# Its first argument, which must not be broadcast against the second.
shaped_like = _define("shaped_like", _shaped_like, lambda g, out, x, like: (g,), lambda x, like: x)
where: Callable[..., Expr] = _define(
    "where", torch.where, lambda g, out, test, x, y: (None, where(test, g, 0), where(test, 0, g))
)
# Kernels convert each input as they read it.
to_float32 = _define("to_float32", Tensor.float, None, lambda x: x)
zeros_like = _define("zeros_like", torch.zeros_like, None, lambda x: where(x > math.inf, x, 0))
sign: Callable[..., Expr] = _define(
    "sign",
    torch.sign,
    lambda g, out, x: zeros_like(g),
    lambda x: where(x > 0, 1, where(x < 0, -1, 0)),
)

sqrt = _define("sqrt", torch.sqrt, lambda g, out, x: g / (2 * out))
exp = _define("exp", torch.exp, lambda g, out, x: g * out)
expm1 = _define("expm1", torch.expm1, lambda g, out, x: g * (out + 1))
log = _define("log", torch.log, lambda g, out, x: g / x)
tanh = _define("tanh", torch.tanh, lambda g, out, x: g * (1 - out * out))
erf = _define("erf", torch.erf, lambda g, out, x: 2 / math.sqrt(math.pi) * exp(-(x * x)) * g)
square = _define("square", torch.square, lambda g, out, x: g * (2 * x), lambda x: x * x)
cube = _define("cube", lambda x: x.pow(3), lambda g, out, x: g * (3 * (x * x)), lambda x: x * x * x)
reciprocal = _define(
    "reciprocal", torch.reciprocal, lambda g, out, x: -g * (out * out), lambda x: 1 / x
)
rsqrt = _define("rsqrt", torch.rsqrt, lambda g, out, x: -0.5 * g * cube(out), lambda x: 1 / sqrt(x))
sigmoid = _define(
    "sigmoid", torch.sigmoid, lambda g, out, x: g * (1 - out) * out, lambda x: 1 / (1 + exp(-x))
)


def _log1p(x: Expr) -> Expr:
    """The quotient makes up for what rounding took from the sum."""
    total = 1 + x
    return where(equal(total, 1), x, log(total) * where(x > 2.0**24, 1, x / (total - 1)))


log1p = _define("log1p", torch.log1p, lambda g, out, x: g / (x + 1), _log1p)
relu = _define(
    "relu", torch.relu, lambda g, out, x: where(out <= 0, 0, g), lambda x: where(x < 0, 0, x)
)
hardtanh = _define(
    "hardtanh",
    F.hardtanh,
    lambda g, out, x, low, high: where((x > low) & (x < high), g, 0),
    lambda x, low, high: where(x < low, low, where(x > high, high, x)),
)
leaky_relu = _define(
    "leaky_relu",
    F.leaky_relu,
    lambda g, out, x, slope: where(x > 0, g, g * slope),
    lambda x, slope: where(x > 0, x, x * slope),
)
elu = _define(
    "elu",
    F.elu,
    lambda g, out, x, alpha: where(x > 0, g, g * alpha * exp(x)),
    lambda x, alpha: where(x > 0, x, expm1(x) * alpha),
)
softplus = _define(
    "softplus",
    F.softplus,
    lambda g, out, x: where(x > 20, g, g * sigmoid(x)),
    lambda x: where(x > 20, x, log1p(exp(x))),
)
logsigmoid = _define(
    "logsigmoid",
    F.logsigmoid,
    lambda g, out, x: g * sigmoid(-x),
    lambda x: where(x > 0, 0, x) - log1p(exp(-abs(x))),
)
bce_with_logits = _define(
    "bce_with_logits",
    partial(F.binary_cross_entropy_with_logits, reduction="none"),
    lambda g, out, x, y: (g * (sigmoid(x) - y), -g * x),
    lambda x, y: (1 - y) * x - logsigmoid(x),
)
silu = _define(
    "silu",
    F.silu,
    lambda g, out, x: g * sigmoid(x) * (1 + x * (1 - sigmoid(x))),
    lambda x: x * sigmoid(x),
)
hardswish = _define(
    "hardswish",
    F.hardswish,
    lambda g, out, x: where(x <= -3, 0, where(x >= 3, g, g * (x / 3 + 0.5))),
    lambda x: x * hardtanh(x + 3, 0, 6) / 6,
)


def _mish_vjp(g: Expr, out: Expr, x: Expr) -> Expr:
    gate = tanh(softplus(x))
    return g * (gate + x * sigmoid(x) * (1 - gate * gate))


mish = _define("mish", F.mish, _mish_vjp, lambda x: x * tanh(softplus(x)))


def _normal_cdf(x: Expr) -> Expr:
    return 0.5 * (1 + erf(x * math.sqrt(0.5)))


gelu = _define(
    "gelu",
    F.gelu,
    lambda g, out, x: g * (_normal_cdf(x) + x * (exp(x * x * -0.5) * (1 / math.sqrt(math.tau)))),
    lambda x: x * _normal_cdf(x),
)

_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _gelu_gate(x: Expr) -> Expr:
    return tanh(_GELU_SCALE * (x + _GELU_CUBIC * cube(x)))


def _tanh_gelu_vjp(g: Expr, out: Expr, x: Expr) -> Expr:
    gate, inner = _gelu_gate(x), _GELU_SCALE * (1 + 3 * _GELU_CUBIC * (x * x))
    return g * (0.5 * (1 + gate) + 0.5 * x * (1 - gate * gate) * inner)


tanh_gelu = _define(
    "tanh_gelu",
    partial(F.gelu, approximate="tanh"),
    _tanh_gelu_vjp,
    lambda x: 0.5 * x * (1 + _gelu_gate(x)),
)
