"""Additive attention as a scan needs it: each row says which keys and values are its own."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from refluid.core.interpreter import bind
from refluid.core.primitive import operator
from refluid.core.values import Ragged
from refluid.ir import Level, VarSpec, VarType
from refluid.ops.control_flow.rank_tables import RankTable
from refluid.ops.sequence.segments import segment_pool, segment_repeat, segment_softmax


@operator(
    "X, RankTable -> Out",
    infer=lambda: VarSpec((-1, 2), VarType.INT64),
    shape_only=["X"],
    no_grad=True,
    internal=True,
)
def attended_spans(sources: list[Ragged], table: RankTable) -> Ragged:
    """For each of the table's items, where its sequence starts and ends in the ranked sources.

    It has no rows unless they all have the same sequences, in one level.
    """
    lod = sources[0].lod
    alike = len(lod) == 1 and all(x.lod == lod and len(x.rows) == lod[0].total for x in sources)
    if not alike or lod[0].count < table.sequences.count:
        return Ragged(torch.empty(0, 2, dtype=torch.int64))
    return Ragged(torch.from_numpy(lod[0].offsets[np.add.outer(table.ranks, (0, 1))]), table.lod)


def _attention(
    queries: Tensor, spans: Tensor, keys: Tensor, vector: Tensor, bias: Tensor | None
) -> tuple[Level, Tensor, Tensor, Tensor]:
    """The pairs of each query and its keys: their key, their tanh and their weight."""
    starts, ends = spans.numpy().T
    pairs = Level.from_lengths(ends - starts)
    index = torch.from_numpy(starts[pairs.segment_ids] + pairs.positions)
    matches = (keys[index] + segment_repeat(queries, level=pairs)).tanh()
    scores = matches.mm(vector) if bias is None else matches.mm(vector) + bias
    return pairs, index, matches, segment_softmax(scores, level=pairs)


@operator(
    "Queries, Spans, Keys, Values, Vector, Bias -> Out",
    infer=lambda queries, spans, keys, values: values.with_shape(queries.shape[0], values.shape[1]),
    no_grad=["Spans"],
    internal=True,
)
def attend(
    queries: Tensor,
    spans: Tensor,
    keys: Tensor,
    values: Tensor,
    vector: Tensor,
    bias: Tensor | None,
) -> Tensor:
    """`softmax(tanh(keys + query) @ vector + bias) @ values`, over the span of each query.

    Any two spans are the same or do not meet.
    """
    pairs, index, _, weights = _attention(queries, spans, keys, vector, bias)
    return segment_pool(values[index] * weights, pairs, "SUM")


def _gradients(
    grad: Tensor,
    queries: Tensor,
    spans: Tensor,
    keys: Tensor,
    values: Tensor,
    vector: Tensor,
    bias: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    pairs, index, matches, weights = _attention(queries, spans, keys, vector, bias)
    d_values = segment_repeat(grad, level=pairs) * weights
    terms = (d_values * values[index]).sum(1, keepdim=True)
    d_scores = terms - weights * segment_repeat(segment_pool(terms, pairs, "SUM"), level=pairs)
    d_sums = d_scores * vector.t() * (1 - matches * matches)
    return (
        segment_pool(d_sums, pairs, "SUM"),
        torch.zeros_like(keys).index_add_(0, index, d_sums),
        torch.zeros_like(values).index_add_(0, index, d_values),
        matches.t().mm(d_scores),
    )


@operator(
    "Grad, Queries, Spans, Keys, Values, Vector, Bias -> DQueries",
    infer=lambda grad, queries: queries,
    internal=True,
)
def attend_query_grad(
    grad: Tensor,
    queries: Tensor,
    spans: Tensor,
    keys: Tensor,
    values: Tensor,
    vector: Tensor,
    bias: Tensor | None,
) -> Tensor:
    return _gradients(grad, queries, spans, keys, values, vector, bias)[0]


@operator(
    "Grad, Queries, Spans, Keys, Values, Vector, Bias -> DKeys, DValues, DVector",
    infer=lambda grad, queries, spans, keys, values, vector: (keys, values, vector),
    internal=True,
)
def attend_source_grads(
    grad: Tensor,
    queries: Tensor,
    spans: Tensor,
    keys: Tensor,
    values: Tensor,
    vector: Tensor,
    bias: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    return _gradients(grad, queries, spans, keys, values, vector, bias)[1:]


@attend.vjp
def _attend_vjp(
    grad: Any, queries: Any, spans: Any, keys: Any, values: Any, vector: Any, bias: Any
) -> Any:
    """In two nodes, since the steps need only the first. A softmax does not feel its bias."""
    given = grad, queries, spans, keys, values, vector, bias
    return bind(attend_query_grad, *given), None, *bind(attend_source_grads, *given), None
