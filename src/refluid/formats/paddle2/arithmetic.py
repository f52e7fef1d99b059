"""Rules for activations, arithmetic, products and reductions."""

import math

from refluid.formats.paddle2.rewriter import (
    PADDLE_2_5,
    PADDLE_2_6,
    Results,
    Rewriter,
    Var,
    axis_in,
    refuse_if,
    translates,
)
from refluid.formats.paddle2.shapes import broadcast
from refluid.ir import VarType


@translates("silu")
def _silu(op: Rewriter) -> Var:
    return op.emit("swish", X=op.input())


@translates("hard_swish", "relu6", "swish")
def _fixed_activation(op: Rewriter) -> None:
    """From 2.5 on, these have their usual constants whatever their attributes say."""
    if op.release >= PADDLE_2_5:
        op.rest("beta", "offset", "scale", "threshold")


@translates()
def leaky_relu(op: Rewriter) -> Results:
    """Version 1 scales the negative values, where version 0 took the greater of two."""
    if op.version == 0 or op.attrs.get("alpha", 0) <= 1:
        return None
    x = op.input()
    return op.binary("min", x, op.scale(x, op.attr("alpha", 0.0)))


@translates()
def rrelu(op: Rewriter) -> Var:
    refuse_if(not op.attr("is_test", False), "in training mode")
    slope = (op.attr("lower", 1 / 8) + op.attr("upper", 1 / 3)) / 2
    return op.emit("leaky_relu", X=op.input(), alpha=slope)


@translates()
def softplus(op: Rewriter) -> Results:
    beta, threshold = op.attr("beta", 1.0), op.attr("threshold", 20.0)
    if (beta, threshold) == (1, 20):
        return None
    x = op.input()
    scaled = op.scale(x, beta)
    curve = op.scale(op.emit("softplus", X=scaled), 1 / beta)
    return op.emit("where", X=x, Y=curve, Condition=op.compare("greater_than", scaled, threshold))


@translates()
def celu(op: Rewriter) -> Var:
    x, alpha = op.input(), op.attr("alpha", 1.0)
    curve = op.scale(op.emit("expm1", X=op.scale(op.binary("min", x, 0), 1 / alpha)), alpha)
    return op.binary("add", op.emit("relu", X=x), curve)


@translates()
def logit(op: Rewriter) -> Var:
    x, eps = op.input(), op.attr("eps", 1e-6)
    x = op.emit("clip", X=x, min=eps, max=1 - eps) if eps else x
    return op.emit("log", X=op.binary("div", x, op.scale(x, -1, 1)))


@translates("log2", "log10")
def _logarithm(op: Rewriter) -> Var:
    base = int(op.type.removeprefix("log"))
    return op.binary("div", op.emit("log", X=op.input()), math.log(base))


@translates()
def trunc(op: Rewriter) -> Var:
    x = op.input()
    if not x.dtype.is_floating:
        return x
    return op.binary("mul", op.emit("sign", X=x), op.emit("floor", X=op.emit("abs", X=x)))


@translates()
def clip(op: Rewriter) -> Results:
    if op.peek().dtype.is_floating:
        return None
    x = op.input()
    limit = 2 ** (8 * x.dtype.numpy.itemsize - 1) - 1
    for kind, name in (("max", "min"), ("min", "max")):
        bound, given = int(max(-limit, min(op.attr(name, 0.0), limit))), op.optional(name.title())
        x = op.binary(kind, x, op.cast(given, x.dtype) if given else bound)
    return x


@translates()
def lerp(op: Rewriter) -> Var:
    x, y, weight = op.input(), op.input("Y"), op.input("Weight")
    return op.binary("add", x, op.binary("mul", op.binary("sub", y, x), weight))


@translates("isnan_v2", "isinf_v2", "isfinite_v2")
def _classify(op: Rewriter) -> Var:
    x = op.input()
    x = x if x.dtype.is_floating else op.cast(x, VarType.FP32)
    if op.type == "isnan_v2":
        return op.compare("not_equal", x, x)
    comparison = "greater_equal" if op.type == "isinf_v2" else "less_than"
    return op.compare(comparison, op.emit("abs", X=x), math.inf)


@translates("bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor")
def _bitwise(op: Rewriter) -> None:
    refuse_if(op.peek().dtype is not VarType.BOOL, "on integers")
    op.desc.type = op.type.replace("bitwise", "logical")


def _operands(op: Rewriter) -> tuple[Var, Var]:
    refuse_if(op.attr("axis", -1) != -1, "with an axis")
    return op.input(), op.input("Y")


def _remainder(op: Rewriter, x: Var, y: Var) -> Var:
    """Of integers, with the sign of `y`. Fluid's has that of `x`."""
    return op.binary("mod", op.binary("add", op.binary("mod", x, y), y), y)


@translates()
def elementwise_mod(op: Rewriter) -> Results:
    return None if op.peek().dtype.is_floating else _remainder(op, *_operands(op))


@translates()
def elementwise_floordiv(op: Rewriter) -> Results:
    """It rounds down from 2.6 on, and toward zero before."""
    if op.release < PADDLE_2_6:
        return None
    x, y = _operands(op)
    if x.dtype.is_floating:
        multiple = op.binary("sub", x, op.binary("mod", x, y))
        return op.emit("round", X=op.binary("div", multiple, y))
    return op.binary("div", op.binary("sub", x, _remainder(op, x, y)), y)


@translates()
def matmul_v2(op: Rewriter) -> Results:
    """Fluid's matmul does not broadcast, but it is the one that fuses with a bias."""
    x, y = op.peek(), op.peek("Y")
    if y.rank != 2 or x.rank < 2 or not x.dtype.is_floating:
        return None
    flips = {"transpose_X": op.attr("trans_x", False), "transpose_Y": op.attr("trans_y", False)}
    return op.emit("matmul", X=op.input(), Y=op.input("Y"), **flips)


@translates()
def bmm(op: Rewriter) -> Var:
    return op.emit("matmul_v2", X=op.input(), Y=op.input("Y"))


@translates()
def mv(op: Rewriter) -> Var:
    return op.emit("matmul_v2", X=op.input(), Y=op.input("Vec"))


@translates()
def dot(op: Rewriter) -> Var:
    x, y = op.input(), op.input("Y")
    keep = op.declared().rank == x.rank
    return op.emit("reduce_sum", X=op.binary("mul", x, y), dim=[-1], keep_dim=keep)


@translates()
def reduce_sum(op: Rewriter) -> None:
    """Later releases add int32 and bool up as int64, as the result's declaration shows."""
    dtype = op.declared().dtype
    if op.attrs.get("out_dtype", -1) == -1 and dtype is not op.peek().dtype:
        op.attrs["out_dtype"] = int(dtype)


@translates("reduce_amax", "reduce_amin")
def _extreme(op: Rewriter) -> None:
    op.desc.type = op.type.replace("_a", "_")


def _shifted_exponentials(op: Rewriter, x: Var, axes: list[int]) -> tuple[Var, Var, Var]:
    """The maximum, `x` less that, and the logarithm of the sum of the exponentials of those."""
    peak = op.emit("reduce_max", X=x, dim=axes, keep_dim=True)
    # An infinite maximum would give NaN.
    peak = op.emit("clip", X=peak, min=-3e38, max=3e38) if x.dtype is VarType.FP32 else peak
    shifted = op.binary("sub", x, peak)
    total = op.emit("reduce_sum", X=op.emit("exp", X=shifted), dim=axes, keep_dim=True)
    return peak, shifted, op.emit("log", X=total)


@translates()
def log_softmax(op: Rewriter) -> Var:
    _, shifted, total = _shifted_exponentials(op, op.input(), [op.attr("axis", -1)])
    return op.binary("sub", shifted, total)


@translates()
def logsumexp(op: Rewriter) -> Var:
    x, axes = op.input(), op.ints("axis")
    if op.attr("reduce_all", False) or not axes:
        axes = list(range(max(x.rank, 1)))
    peak, _, total = _shifted_exponentials(op, x, axes)
    out = op.binary("add", peak, total)
    return out if op.attr("keepdim", False) else op.emit("squeeze2", X=out, axes=axes)


@translates()
def p_norm(op: Rewriter) -> Results:
    if not op.attr("asvector", False):
        return None
    op.set_input("X", op.reshape(op.input(), -1))
    op.attrs["axis"] = 0
    return op.reshape(op.keep(), *[1] * op.declared().rank)


@translates()
def cumsum(op: Rewriter) -> None:
    if op.attr("flatten", False):
        op.set_input("X", op.reshape(op.input(), -1))
        op.attrs["axis"] = 0


@translates("arg_max", "arg_min")
def _arg_reduce(op: Rewriter) -> Results:
    if not op.attr("flatten", False) and op.peek().rank > 1:
        return None
    op.set_input("X", op.reshape(op.input(), -1))
    op.attrs.update(axis=0, keepdims=True)
    return op.reshape(op.keep(), *[1] * op.declared().rank)


@translates()
def top_k_v2(op: Rewriter) -> Results:
    """The values come sorted even where they need not."""
    x, largest, _ = op.input(), op.attr("largest", True), op.attr("sorted", True)
    axis, order = axis_in(op.attr("axis", -1), x.rank), list(range(max(x.rank, 1)))
    order[axis], order[-1] = order[-1], order[axis]

    def swapped(var: Var) -> Var:
        return var if axis == len(order) - 1 else op.transpose(var, order)

    values, indices = op.temporary(x.dtype), op.temporary(VarType.INT64)
    keys = swapped(x if largest else op.scale(x, -1))
    outputs = {"Out": values, "Indices": indices}
    op.append("top_k", outputs, X=keys, K=op.optional("K"), k=op.attr("k", 1))
    values = values if largest else op.scale(values, -1)
    return {"Out": swapped(values), "Indices": swapped(indices)}


@translates()
def trace(op: Rewriter) -> None:
    op.attrs.update(dim1=op.attr("axis1", 0), dim2=op.attr("axis2", 1))


@translates()
def kthvalue(op: Rewriter) -> Results:
    x, k = op.input(), op.attr("k", 1)
    axis = axis_in(op.attr("axis", -1), x.rank)
    ordered = {"Out": op.temporary(x.dtype), "Indices": op.temporary(VarType.INT64)}
    op.append("argsort", ordered, X=x, axis=axis)
    dropped = [] if op.attr("keepdim", False) else [axis]
    place = {"axes": [axis], "starts": [k - 1], "ends": [k], "decrease_axis": dropped}
    return {slot: op.emit("slice", Input=each, **place) for slot, each in ordered.items()}


@translates("elementwise_fmax", "elementwise_fmin")
def _extreme_number(op: Rewriter) -> Var:
    """A NaN loses to any number. Fluid's gives Y if either is one."""
    x, y = broadcast(op, list(_operands(op)))
    chosen = op.binary(op.type[-3:], x, y)
    return op.emit("where", X=chosen, Y=x, Condition=op.compare("equal", y, y))


@translates()
def elementwise_heaviside(op: Rewriter) -> Var:
    x, y = broadcast(op, list(_operands(op)))
    step = op.cast(op.compare("greater_than", x, 0), x.dtype)
    at_zero = op.compare("less_equal", op.emit("abs", X=x), 0)
    return op.emit("where", X=y, Y=step, Condition=at_zero)


@translates()
def allclose(op: Rewriter) -> None:
    """The tolerances became text."""
    op.attrs.update({name: float(value) for name, value in op.rest("atol", "rtol").items()})
