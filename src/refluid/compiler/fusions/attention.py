"""Fuses the two ends of attention over sequences: the scores, and the weighted sum."""

from refluid.compiler.graph import Node, Value
from refluid.compiler.pattern import Op, PatternPass, Var
from refluid.core.interpreter import bind
from refluid.ops.sequence.attention import additive_scores, weighted_sums

_KEYS = Var("keys", rank=2)
_QUERIES = Op("sequence_expand", "sequence_expand_as", X=Var(rank=2)).named("expand")
_SUM = Op("elementwise_add", X=_KEYS, Y=_QUERIES, axis=lambda axis: axis <= 0).named("add") | Op(
    "elementwise_add", X=_QUERIES, Y=_KEYS, axis=lambda axis: axis <= 0
).named("add")


# Each saves several passes over rows that a decoder reads at every step.
fuse_attention = PatternPass("fuse_attention")


@fuse_attention.rewrites(
    Op("fc", Input=Op("tanh", X=_SUM), in_num_col_dims=1, activation_type=""), source="expand"
)
def _scores(root: Node, add: Node, expand: Node, keys: Value) -> Value | None:
    if root["W"].spec.shape[1:] != (1,):
        return None
    inputs = keys, expand["X"], expand["Y"], root["W"], root["Bias"]
    ref_level = expand.attrs.get("ref_level")
    return bind(additive_scores, *inputs, ref_level=ref_level, keys_first=keys is add["X"])


_WEIGHTED = Op("elementwise_mul", X=Var("rows", rank=2), Y=Var("weights"), axis=lambda a: a <= 0)


@fuse_attention.rewrites(Op("sequence_pool", X=_WEIGHTED.named("mul"), pooltype="SUM", pad_value=0))
def _weighted_sums(mul: Node, rows: Value, weights: Value) -> Value | None:
    one_a_row = weights.spec.shape[1:] in ((), (1,))
    return bind(weighted_sums, rows, weights, **mul.attrs) if one_a_row else None
