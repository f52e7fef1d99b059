"""Activations, arithmetic and comparisons."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from refluid.core.shapes import shapes_fit
from refluid.export.onnx.converters.table import converts, refuse_if
from refluid.export.onnx.symbols import Symbol
from refluid.ir import VarType

Binary = Callable[[Symbol, Symbol], Symbol]


def _node(kind: str) -> Callable[[Symbol], Symbol]:
    return lambda x: x.op(kind)


def _biased(x: Symbol, y: Symbol) -> Symbol:
    """A sum, which remembers if it adds a bias to a product."""
    is_bias = y.array is not None and y.shape in (x.shape[-1:], (1, *x.shape[-1:]))
    if x.affine and not x.affine[2] and is_bias:
        return replace(x + y, affine=(*x.affine[:2], y))
    return x + y


def _equal(x: Symbol, y: Symbol) -> Symbol:
    same = x.op("Equal", y)
    return same.op("Or", (x - y).op("Abs") < 1e-8) if x.dtype.kind == "f" else same


def _remainder(x: Symbol, y: Symbol) -> Symbol:
    if x.dtype.kind != "f":
        return x - x / y * y
    rest = x.op("Mod", y, fmod=1)
    return (rest + y).kept_where(rest * y.op("Sign") < 0, rest)


def _rounded(x: Symbol) -> Symbol:
    """Halves go away from zero, where ONNX's go to the even number."""
    nearest = x.op("Round")
    return (x + x.op("Sign") * 0.5).kept_where((x - nearest).op("Abs").op("Equal", 0.5), nearest)


_SAME_NAME = (
    *("abs", "acos", "asin", "atan", "ceil", "cos", "erf", "floor", "log", "reciprocal", "relu"),
    *("sigmoid", "sign", "sin", "softplus", "softsign", "sqrt", "tanh"),
)
UNARY: dict[str, Callable[[Symbol], Symbol]] = {
    **{name: _node(name.capitalize()) for name in _SAME_NAME},
    "assign": lambda x: x,
    "exp": lambda x: (x if x.dtype.kind == "f" else x.cast("float64")).op("Exp").cast(x.dtype),
    "logical_not": lambda x: x.cast(bool).op("Not"),
    "logsigmoid": lambda x: -(-x).op("Softplus"),
    "round": _rounded,
    "rsqrt": lambda x: x.op("Sqrt").op("Reciprocal"),
    "square": lambda x: x * x,
    "tanh_shrink": lambda x: x - x.op("Tanh"),
}
_BINARY: dict[str, Binary | str] = {
    "elementwise_add": _biased,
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


def _broadcasting(name: str, combine: Binary | str) -> None:
    @converts(name)
    def convert(x: Symbol, y: Symbol, *, axis: int) -> Symbol:
        if axis != -1 and (x.rank > y.rank or _moves_within_rank(x, y, axis)):
            y = _placed(y, x.rank, axis)
        elif axis != -1 and x.rank < y.rank:
            x = _placed(x, y.rank, axis)
        return x.op(combine, y) if isinstance(combine, str) else combine(x, y)


def _moves_within_rank(x: Symbol, y: Symbol, axis: int) -> bool:
    tail = slice(x.rank - axis, None)
    alike = set(x.shape[tail]) == {1} and shapes_fit(x.shape, y.shape)
    return x.rank == y.rank and set(y.shape[tail]) == {1} and not alike


def _placed(x: Symbol, rank: int, axis: int) -> Symbol:
    """Add or drop trailing axes of size 1, so that broadcasting puts its first at `axis`."""
    return x.unsqueeze(*range(x.rank, rank - axis)).squeeze(*range(rank - axis, x.rank))


def _logic(kind: str) -> None:
    converts(f"logical_{kind.lower()}")(lambda x, y: x.cast(bool).op(kind, y.cast(bool)))


for _name, _function in UNARY.items():
    converts(_name)(_function)
for _name, _combine in _BINARY.items():
    _broadcasting(_name, _combine)
for _kind in ("And", "Or", "Xor"):
    _logic(_kind)


def activated(x: Symbol, name: str) -> Symbol:
    """Apply an activation that another operator names."""
    return x if name in ("", "identity") else UNARY[name](x)


@converts()
def cast(x: Symbol, *, out_dtype: VarType) -> Symbol:
    return x.cast(out_dtype.numpy)


@converts()
def scale(
    x: Symbol, scale_tensor: Symbol | None, *, scale: float, bias: float, bias_after_scale: bool
) -> Symbol:
    if bias and not bias_after_scale:
        x = x + bias
    if scale_tensor or scale != 1:
        x = x * (scale_tensor.cast(x.dtype) if scale_tensor else scale)
    return x + bias if bias and bias_after_scale else x


@converts()
def sum_(terms: list[Symbol]) -> Symbol:
    refuse_if(terms[0].is_list, "on arrays")
    return reduce(Symbol.__add__, [term for term in terms if 0 not in term.shape] or terms)


@converts()
def pow_(x: Symbol, factor_tensor: Symbol | None, *, factor: float) -> Symbol:
    return x.op("Pow", factor_tensor.cast(x.dtype) if factor_tensor else factor)


@converts()
def clip(x: Symbol, low: Symbol | None, high: Symbol | None, *, min: float, max: float) -> Symbol:
    return x.op("Clip", low.reshape() if low else min, high.reshape() if high else max)


@converts()
def where(condition: Symbol, x: Symbol, y: Symbol) -> Symbol:
    return x.kept_where(condition, y)


@converts(ignores=["fix_seed", "seed", "Seed"])
def dropout(
    x: Symbol, *, dropout_prob: float, is_test: bool, dropout_implementation: str
) -> Symbol:
    refuse_if(dropout_prob and not is_test, "in training mode")
    return x if dropout_implementation == "upscale_in_train" else x * (1 - dropout_prob)


@converts()
def brelu(x: Symbol, *, t_min: float, t_max: float) -> Symbol:
    return x.op("Clip", t_min, t_max)


@converts()
def relu6(x: Symbol, *, threshold: float) -> Symbol:
    return x.op("Clip", 0, threshold)


@converts()
def leaky_relu(x: Symbol, *, alpha: float) -> Symbol:
    return x.op("LeakyRelu", alpha=float(alpha)) if alpha <= 1 else x.op("Max", x * alpha)


@converts()
def thresholded_relu(x: Symbol, *, threshold: float) -> Symbol:
    return x.kept_where(x > threshold, 0)


@converts()
def soft_relu(x: Symbol, *, threshold: float) -> Symbol:
    return x.op("Clip", -threshold, threshold).op("Softplus")


@converts()
def elu(x: Symbol, *, alpha: float) -> Symbol:
    return x.op("Elu", alpha=float(alpha))


@converts()
def selu(x: Symbol, *, scale: float, alpha: float) -> Symbol:
    return x.op("Selu", alpha=float(alpha), gamma=float(scale))


@converts()
def gelu(x: Symbol, *, approximate: bool) -> Symbol:
    if approximate:
        return x * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).op("Tanh") + 1) * 0.5
    return x * ((x / math.sqrt(2)).op("Erf") + 1) * 0.5


@converts()
def hard_shrink(x: Symbol, *, threshold: float) -> Symbol:
    return x.op("Shrink", lambd=float(threshold))


@converts()
def softshrink(x: Symbol, *, lambda_: float) -> Symbol:
    return x.op("Shrink", lambd=float(lambda_), bias=float(lambda_))


@converts()
def hard_sigmoid(x: Symbol, *, slope: float, offset: float) -> Symbol:
    return x.op("HardSigmoid", alpha=float(slope), beta=float(offset))


@converts()
def stanh(x: Symbol, *, scale_a: float, scale_b: float) -> Symbol:
    return (x * scale_a).op("Tanh") * scale_b


@converts()
def swish(x: Symbol, *, beta: float) -> Symbol:
    return x * (x * beta).op("Sigmoid")


@converts()
def hard_swish(x: Symbol, *, threshold: float, scale: float, offset: float) -> Symbol:
    return x * (x + offset).op("Clip", 0, threshold) / scale


@converts()
def prelu(x: Symbol, alpha: Symbol, *, mode: str) -> Symbol:
    shape = [x.sizes(1)] if mode == "element" else [-1, *[1] * (x.rank - 2)]
    return x.op("PRelu", alpha.cast(x.dtype).reshape(*shape))
