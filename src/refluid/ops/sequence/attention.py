"""The nodes of `fuse_attention`. Where shapes broadcast or LoDs nest, their parts run in turn."""

from torch import Tensor

from refluid.core.checks import check_rows, check_shape, check_size, matrix_shape
from refluid.core.primitive import operator
from refluid.core.shapes import axis_size
from refluid.core.values import Ragged
from refluid.ir import NO_LOD, Level
from refluid.ops.math.activations import tanh
from refluid.ops.math.elementwise import elementwise_add, elementwise_mul
from refluid.ops.math.linear import linear
from refluid.ops.sequence.layout import sequence_expand, sequence_expand_as
from refluid.ops.sequence.reductions import sequence_pool
from refluid.ops.sequence.segments import segment_pool, segment_repeat


def check_scores(keys: Tensor, queries: Tensor, vector: Tensor, level: Level) -> None:
    rows, width = matrix_shape("the keys", keys)
    check_rows(level, rows)
    check_shape("the queries", queries, level.count, width)
    check_shape("the vector", vector, width, 1)


@operator(
    "Keys, Queries, Vector -> Out",
    infer=lambda keys, *, level: keys.with_shape(level.total, 1),
    internal=True,
)
def segment_scores(keys: Tensor, queries: Tensor, vector: Tensor, *, level: Level) -> Tensor:
    """`tanh(key + query) @ vector` for each key, with the query of its sequence, as a column."""
    check_scores(keys, queries, vector, level)
    return (keys + segment_repeat(queries, level=level)).tanh().mm(vector)


def check_weights(rows: Tensor, weights: Tensor, level: Level) -> None:
    check_rows(level, matrix_shape("the rows", rows)[0])
    check_size("the weights", weights, level.total)


@operator(
    "X, Weights -> Out",
    infer=lambda rows, *, level: rows.with_shape(level.count, axis_size(rows, -1)),
    internal=True,
)
def segment_weighted_sum(rows: Tensor, weights: Tensor, *, level: Level) -> Tensor:
    """For each sequence, the sum of its rows, each times its weight."""
    check_weights(rows, weights, level)
    return segment_pool(rows * weights.reshape(level.total, 1), level, "SUM")


@operator(
    "Keys, Queries, Y, Vector, Bias -> Out",
    infer=lambda keys: keys.with_shape(-1, 1),
    internal=True,
)
def additive_scores(
    keys: Ragged,
    queries: Ragged,
    y: Ragged,
    vector: Tensor,
    bias: Tensor | None,
    *,
    ref_level: int | None,
    keys_first: bool,
) -> Ragged:
    """Queries expanded like Y and added to Keys, then a tanh and a matmul with one column.

    Without a `ref_level`, the expansion is `sequence_expand_as`. The sum has its first term's LoD.
    """
    by_rows = ref_level is None or (ref_level in (-1, 0) and not queries.lod)
    if (
        by_rows
        and len(y.lod) == 1
        and keys.rows.shape == (y.sequences.total, len(vector))
        and queries.rows.shape == (y.sequences.count, len(vector))
        and keys.rows.dtype == queries.rows.dtype
    ):
        scores = segment_scores(keys.rows, queries.rows, vector, level=y.sequences)
        lod = keys.lod if keys_first else y.lod if ref_level is None else NO_LOD
        return Ragged(scores if bias is None else scores + bias, lod)
    if ref_level is None:
        spread = Ragged(sequence_expand_as(queries.rows, y), y.lod)
    else:
        spread = sequence_expand(queries, y, ref_level=ref_level)
    matches = tanh(elementwise_add(keys.rows, spread.rows)).flatten(1)
    return Ragged(linear(matches, vector, bias), (keys if keys_first else spread).lod)


@operator("X, Weights -> Out", infer=lambda x: x.with_shape(-1, -1), internal=True)
def weighted_sums(x: Ragged, weights: Tensor, *, axis: int) -> Ragged:
    """`elementwise_mul`, then each sequence's sum."""
    rows, height = x.rows, len(x.rows)
    one_a_row = weights.shape == (height, 1) or (weights.shape == (height,) and axis == 0)
    if one_a_row and rows.ndim == 2 and rows.dtype == weights.dtype:
        return Ragged(segment_weighted_sum(rows, weights, level=x.sequences), x.lod.outer)
    products = elementwise_mul(rows, weights, axis=axis)
    assert isinstance(products, Tensor)
    return sequence_pool(Ragged(products, x.lod), pooltype="SUM")
