"""The nodes of `fuse_attention`. Where shapes broadcast or LoDs nest, their parts run in turn."""

from torch import Tensor

from refluid import kernels
from refluid.core.primitive import operator
from refluid.core.values import Ragged
from refluid.ir import NO_LOD
from refluid.ops.math.elementwise import elementwise_add, elementwise_mul
from refluid.ops.sequence.layout import sequence_expand, sequence_expand_as
from refluid.ops.sequence.reductions import sequence_pool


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
    """Queries expanded like Y and added to Keys, then a tanh and a product with one column.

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
        scores = kernels.additive_scores(keys.rows, queries.rows, vector, y.sequences)
        lod = keys.lod if keys_first else y.lod if ref_level is None else NO_LOD
        return Ragged(scores if bias is None else scores + bias, lod)
    if ref_level is None:
        spread = Ragged(sequence_expand_as(queries.rows, y), y.lod)
    else:
        spread = sequence_expand(queries, y, ref_level=ref_level)
    matches = kernels.tanh(elementwise_add(keys.rows, spread.rows)).flatten(1)
    return Ragged(kernels.linear(matches, vector, bias), (keys if keys_first else spread).lod)


@operator("X, Weights -> Out", infer=lambda x: x.with_shape(-1, -1), internal=True)
def weighted_sums(x: Ragged, weights: Tensor, *, axis: int) -> Ragged:
    """`elementwise_mul`, then each sequence's sum."""
    rows, height = x.rows, len(x.rows)
    one_a_row = weights.shape == (height, 1) or (weights.shape == (height,) and axis == 0)
    if one_a_row and rows.ndim == 2 and rows.dtype == weights.dtype:
        return Ragged(kernels.weighted_sums(rows, weights, x.sequences), x.lod.outer)
    products = elementwise_mul(rows, weights, axis=axis)
    assert isinstance(products, Tensor)
    return sequence_pool(Ragged(products, x.lod), pooltype="SUM")
