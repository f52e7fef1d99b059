"""Activations, arithmetic and comparisons."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from refluid.core.shapes import shapes_fit
from refluid.export.onnx.converters.registry import converts, refuse_if
from refluid.export.onnx.symbols import OnnxValue
from refluid.ir import VarType

Binary = Callable[[OnnxValue, OnnxValue], OnnxValue]


def _node(kind: str) -> Callable[[OnnxValue], OnnxValue]:
    return lambda x: x.op(kind)


def _add(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    """A sum, which remembers if it adds a bias to a matmul."""
    is_bias = y.array is not None and y.shape in (x.shape[-1:], (1, *x.shape[-1:]))
    if x.affine and not x.affine[2] and is_bias:
        return replace(x + y, affine=(*x.affine[:2], y))
    return x + y


def _equal(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    same = x.op("Equal", y)
    return same.op("Or", (x - y).op("Abs") < 1e-8) if x.dtype.kind == "f" else same


def _remainder(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    if x.dtype.kind != "f":
        return x - x / y * y
    rest = x.op("Mod", y, fmod=1)
    return (rest + y).where(rest * y.op("Sign") < 0, rest)


def _round(x: OnnxValue) -> OnnxValue:
    """Halves go away from zero, where ONNX's go to the even number."""
    nearest = x.op("Round")
    return (x + x.op("Sign") * 0.5).where((x - nearest).op("Abs").op("Equal", 0.5), nearest)


_SAME_NAME = (
    *("acosh", "asinh", "atanh", "cosh", "sinh", "tan"),
    *("abs", "acos", "asin", "atan", "ceil", "cos", "erf", "floor", "log", "reciprocal", "relu"),
    *("sigmoid", "sign", "sin", "softplus", "softsign", "sqrt", "tanh"),
)
UNARY: dict[str, Callable[[OnnxValue], OnnxValue]] = {
    **{name: _node(name.capitalize()) for name in _SAME_NAME},
    "assign": lambda x: x,
    "exp": lambda x: (x if x.dtype.kind == "f" else x.cast("float64")).op("Exp").cast(x.dtype),
    "logical_not": lambda x: x.cast(bool).op("Not"),
    "logsigmoid": lambda x: -(-x).op("Softplus"),
    "round": _round,
    "rsqrt": lambda x: x.op("Sqrt").op("Reciprocal"),
    "square": lambda x: x * x,
    "tanh_shrink": lambda x: x - x.op("Tanh"),
}
_BINARY: dict[str, Binary | str] = {
    "elementwise_add": _add,
    "elementwise_sub": "Sub",
    "elementwise_mul": "Mul",
    "elementwise_div": "Div",
    "elementwise_floordiv": "Div",
    "elementwise_pow": "Pow",
    "elementwise_max": "Max",
    "elementwise_min": "Min",
    "elementwise_mod": _remainder,
    "equal": _equal,
    "not_equal": lambda x, y: _equal(x, y).op("Not"),
    "less_than": "Less",
    "less_equal": "LessOrEqual",
    "greater_than": "Greater",
    "greater_equal": "GreaterOrEqual",
}


def _define_binary(name: str, combine: Binary | str) -> None:
    @converts(name)
    def convert(x: OnnxValue, y: OnnxValue, *, axis: int) -> OnnxValue:
        if axis != -1 and (x.rank > y.rank or _moves_within_rank(x, y, axis)):
            y = _align_to_axis(y, x.rank, axis)
        elif axis != -1 and x.rank < y.rank:
            x = _align_to_axis(x, y.rank, axis)
        return x.op(combine, y) if isinstance(combine, str) else combine(x, y)


def _moves_within_rank(x: OnnxValue, y: OnnxValue, axis: int) -> bool:
    tail = slice(x.rank - axis, None)
    alike = set(x.shape[tail]) == {1} and shapes_fit(x.shape, y.shape)
    return x.rank == y.rank and set(y.shape[tail]) == {1} and not alike


def _align_to_axis(x: OnnxValue, rank: int, axis: int) -> OnnxValue:
    """Add or drop trailing axes of size 1, so that broadcasting puts its first at `axis`."""
    return x.unsqueeze(*range(x.rank, rank - axis)).squeeze(*range(rank - axis, x.rank))


def _define_logical(kind: str) -> None:
    converts(f"logical_{kind.lower()}")(lambda x, y: x.cast(bool).op(kind, y.cast(bool)))


for _name, _function in UNARY.items():
    converts(_name)(_function)
for _name, _combine in _BINARY.items():
    _define_binary(_name, _combine)
for _kind in ("And", "Or", "Xor"):
    _define_logical(_kind)


def apply_activation(x: OnnxValue, name: str) -> OnnxValue:
    """Apply an activation that another operator names."""
    return x if name in ("", "identity") else UNARY[name](x)


@converts()
def cast(x: OnnxValue, *, out_dtype: VarType) -> OnnxValue:
    return x.cast(out_dtype.numpy)


@converts()
def scale(
    x: OnnxValue,
    scale_tensor: OnnxValue | None,
    *,
    scale: float,
    bias: float,
    bias_after_scale: bool,
) -> OnnxValue:
    if bias and not bias_after_scale:
        x = x + bias
    if scale_tensor or scale != 1:
        x = x * (scale_tensor.cast(x.dtype) if scale_tensor else scale)
    return x + bias if bias and bias_after_scale else x


@converts()
def sum_(terms: list[OnnxValue]) -> OnnxValue:
    refuse_if(terms[0].is_list, "on arrays")
    return reduce(OnnxValue.__add__, [term for term in terms if 0 not in term.shape] or terms)


@converts()
def pow_(x: OnnxValue, factor_tensor: OnnxValue | None, *, factor: float) -> OnnxValue:
    return x.op("Pow", factor_tensor.cast(x.dtype) if factor_tensor else factor)


@converts()
def clip(
    x: OnnxValue, low: OnnxValue | None, high: OnnxValue | None, *, min: float, max: float
) -> OnnxValue:
    return x.op("Clip", low.reshape() if low else min, high.reshape() if high else max)


@converts()
def where(condition: OnnxValue, x: OnnxValue, y: OnnxValue) -> OnnxValue:
    return x.where(condition, y)


@converts(ignores=["fix_seed", "seed", "Seed"])
def dropout(
    x: OnnxValue, *, dropout_prob: float, is_test: bool, dropout_implementation: str
) -> OnnxValue:
    refuse_if(dropout_prob and not is_test, "in training mode")
    return x if dropout_implementation == "upscale_in_train" else x * (1 - dropout_prob)


@converts()
def brelu(x: OnnxValue, *, t_min: float, t_max: float) -> OnnxValue:
    return x.op("Clip", t_min, t_max)


@converts()
def relu6(x: OnnxValue, *, threshold: float) -> OnnxValue:
    return x.op("Clip", 0, threshold)


@converts()
def leaky_relu(x: OnnxValue, *, alpha: float) -> OnnxValue:
    return x.op("LeakyRelu", alpha=float(alpha)) if alpha <= 1 else x.op("Max", x * alpha)


@converts()
def thresholded_relu(x: OnnxValue, *, threshold: float) -> OnnxValue:
    return x.where(x > threshold, 0)


@converts()
def soft_relu(x: OnnxValue, *, threshold: float) -> OnnxValue:
    return x.op("Clip", -threshold, threshold).op("Softplus")


@converts()
def elu(x: OnnxValue, *, alpha: float) -> OnnxValue:
    return x.op("Elu", alpha=float(alpha))


@converts()
def selu(x: OnnxValue, *, scale: float, alpha: float) -> OnnxValue:
    return x.op("Selu", alpha=float(alpha), gamma=float(scale))


@converts()
def gelu(x: OnnxValue, *, approximate: bool) -> OnnxValue:
    if approximate:
        return x * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).op("Tanh") + 1) * 0.5
    return x * ((x / math.sqrt(2)).op("Erf") + 1) * 0.5


@converts()
def hard_shrink(x: OnnxValue, *, threshold: float) -> OnnxValue:
    return x.op("Shrink", lambd=float(threshold))


@converts()
def softshrink(x: OnnxValue, *, lambda_: float) -> OnnxValue:
    return x.op("Shrink", lambd=float(lambda_), bias=float(lambda_))


@converts()
def hard_sigmoid(x: OnnxValue, *, slope: float, offset: float) -> OnnxValue:
    return x.op("HardSigmoid", alpha=float(slope), beta=float(offset))


@converts()
def stanh(x: OnnxValue, *, scale_a: float, scale_b: float) -> OnnxValue:
    return (x * scale_a).op("Tanh") * scale_b


@converts()
def swish(x: OnnxValue, *, beta: float) -> OnnxValue:
    return x * (x * beta).op("Sigmoid")


@converts()
def hard_swish(x: OnnxValue, *, threshold: float, scale: float, offset: float) -> OnnxValue:
    return x * (x + offset).op("Clip", 0, threshold) / scale


@converts()
def prelu(x: OnnxValue, alpha: OnnxValue, *, mode: str) -> OnnxValue:
    shape = [x.sizes(1)] if mode == "element" else [-1, *[1] * (x.rank - 2)]
    return x.op("PRelu", alpha.cast(x.dtype).reshape(*shape))
