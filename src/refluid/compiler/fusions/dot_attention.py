"""Fuses scaled dot-product attention. The reshapes around it stay, and move no data."""

from itertools import accumulate

from refluid.compiler.autodiff.tape import taped_values
from refluid.compiler.broadcasting import broadcasts_like_numpy
from refluid.compiler.graph import Graph, Node, Value
from refluid.compiler.pattern import Op, Pattern, PatternPass, Var
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag
from refluid.core.shapes import same_size
from refluid.ops.nn.attention import attention, attention_dropout
from refluid.ops.tensor.creation import constant
from refluid.ops.tensor.reshaping import transpose

_MATMULS, _RESHAPES = ("matmul", "matmul_v2"), ("reshape", "reshape2")


def _maybe_scaled(x: Pattern, name: str) -> Pattern:
    """`name` is a `scale`, or a product or quotient with the constant `name_by`."""
    by = Op("fill_constant", ShapeTensor=None, ShapeTensorList=None, ValueTensor=None)
    by = by.named(f"{name}_by")
    scaled = Op("scale", X=x, ScaleTensor=None, bias=0).named(name)
    return scaled | Op("elementwise_mul", "elementwise_div", X=x, Y=by).named(name) | x


_PRODUCT = Op(*_MATMULS, X=_maybe_scaled(Var("q"), "of_q"), Y=_maybe_scaled(Var("k"), "of_k"))
_SCALED = _maybe_scaled(_PRODUCT.named("product"), "of_product")
_SCORES = (
    Op("elementwise_add", X=_SCALED, Y=Var("bias")).named("add")
    | Op("elementwise_add", X=Var("bias"), Y=_SCALED).named("add")
    | _SCALED
)
# The softmax of 2018 took only matrices.
_FLAT = Op(*_RESHAPES, X=_SCORES, Shape=None, ShapeTensor=None).named("flat")
_WEIGHTS = Op("softmax", X=_SCORES).named("softmax") | Op(
    *_RESHAPES, X=Op("softmax", X=_FLAT).named("softmax"), Shape=None, ShapeTensor=None
).named("unflat")
_DROPPED = (
    Op("dropout", X=_WEIGHTS, Seed=None).named("dropout")
    | Op("scale", X=_WEIGHTS, ScaleTensor=None, bias=0).named("kept")
    | _WEIGHTS
)


def fuse_dot_product_attention(graph: Graph) -> None:
    nodes = list(graph.walk())
    draws = dict(zip(nodes, accumulate(Tag.RANDOM in node.op.tags for node in nodes)))
    fusion, taped = PatternPass("fusion"), taped_values(graph)

    @fusion.rewrites(Op(*_MATMULS, X=_DROPPED, Y=Var("v")), source="product")
    def fused(root: Node, bias: Value | None, dropout: Node | None, match: dict) -> Value | None:
        if bias in taped:  # Its gradient is as large as the weights, so they may as well be kept.
            return None
        # The mask is drawn at the last matmul, which must not change the order of the draws.
        return None if dropout and draws[dropout] != draws[root] else _attention(match)

    fusion(graph)


def _attention(match: dict) -> Value | None:
    root, product, q, k, v = map(match.__getitem__, ("root", "product", "q", "k", "v"))
    rank, bias, factors = q.spec.rank, match.get("bias"), _factors(match)
    (flips_q, flips_k), lod_level = _flips(product), root.output.spec.lod_level
    if rank not in (3, 4) or {k.spec.rank, v.spec.rank} != {rank} or q.spec.lod_level != lod_level:
        return None
    if flips_q or any(_flips(root)) or root.type != product.type or factors is None:
        return None
    if bias and not (bias.spec.rank <= rank and broadcasts_like_numpy(match["add"])):
        return None
    if not (q.spec.dtype.is_floating and _is_along_keys(match)):
        return None
    if not flips_k:
        k = bind(transpose, k, axis=[*range(rank - 2), rank - 1, rank - 2])
    mask, broadcasts = None, root.type == "matmul_v2"
    if dropout := match.get("dropout"):
        mask = bind(attention_dropout, q, k, bias, broadcasts=broadcasts, settings=dropout.attrs)
    scale = factors * product.attrs.get("alpha", 1)
    keep = root.attrs.get("alpha", 1) * (match["kept"].attrs["scale"] if "kept" in match else 1)
    return bind(attention, q, k, v, bias, mask, scale=scale, keep=keep, broadcasts=broadcasts)


def _flips(matmul: Node) -> tuple[bool, bool]:
    prefix = "transpose" if matmul.type == "matmul" else "trans"
    return matmul.attrs[f"{prefix}_x"], matmul.attrs[f"{prefix}_y"]


def _factors(match: dict) -> float | None:
    """The product of the constants that scale the scores, or None if one is not a plain number."""
    total = 1.0
    for name in "of_q", "of_k", "of_product":
        if by := match.get(f"{name}_by"):
            number = constant(by.attrs["value"], by.attrs["str_value"], by.attrs["dtype"])
            if by.output.spec.shape != (1,) or not number:
                return None
            total *= number if match[name].type == "elementwise_mul" else 1 / number
        elif name in match:
            total *= match[name].attrs["scale"]
    return total


def _is_along_keys(match: dict) -> bool:
    """Whether the softmax takes each row of the scores, and leaves them in their shape."""
    rows = match["softmax"].output.spec
    if match["softmax"].attrs["axis"] not in (-1, rows.rank - 1):
        return False
    if "flat" not in match:
        return True
    before, after = match["flat"]["X"].spec.shape, match["unflat"].output.spec.shape
    pairs = [*zip(before[1:], after[1:]), *zip(before[-1:], rows.shape[-1:])]
    return len(before) == len(after) > 0 and all(same_size(*pair) for pair in pairs)
