"""Fuses the two ends of attention over sequences: the scores, and the weighted sum."""

from refluid.compiler.graph import Node, Value
from refluid.compiler.pattern import Items, Op, PatternPass, Var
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


# All of a decoder's attention, for `scan_loops`. In each form the scores have the keys' sequences.
_OWN = {"Keys": Var("keys"), "Queries": Var("query"), "Y": Var("like"), "Vector": Var("weight")}
_SPREAD = {"X": Var("query"), "Y": Var("like")}
_EXPANDED = Op("sequence_expand", **_SPREAD, ref_level=(-1, 0).__contains__).named("expand") | Op(
    "sequence_expand_as", **_SPREAD
).named("expand")
_JOINED = Op("concat", X=Items(Var("keys"), _EXPANDED), AxisTensor=None, axis=(1, -1).__contains__)
_SCORES = (
    Op("additive_scores", **_OWN, ref_level=None).named("scores")
    | Op("additive_scores", **_OWN, ref_level=(-1, 0).__contains__, keys_first=True).named("scores")
    | Op(
        "fc",
        Input=_JOINED.named("join"),
        W=Var("weight"),
        in_num_col_dims=1,
        activation_type="tanh",
    ).named("scores")
)
_SOFTMAX = Op("sequence_softmax", X=_SCORES).named("softmax")
_FLAT = Op(
    "reshape", "reshape2", X=_SOFTMAX, Shape=None, ShapeTensor=None, shape=lambda x: [*x] == [-1]
)
ATTENTION = Op("weighted_sums", X=Var("values"), Weights=_SOFTMAX) | Op(
    "weighted_sums", X=Var("values"), Weights=_FLAT.named("reshape"), axis=0
)
