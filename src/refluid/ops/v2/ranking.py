"""LambdaRank."""

import torch
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.shapes import like_input
from refluid.core.transfers import to_device
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ops.sequence.rows import padded, require_same_count, take


@operator("X, Relevance -> Out", infer=like_input, lod_from="X", no_grad=["Relevance"])
def v2_lambda_rank(
    x: Ragged, relevance: Tensor, *, ndcg_num: int = 5, max_sort_size: int = -1
) -> Tensor:
    """Each list's NDCG, on all of its rows. The gradient of their sum is LambdaRank's.

    A list without any relevance scores 0 and has no gradient.
    """
    level, scores = x.sequences, x.rows.reshape(-1)
    require_same_count("scores", level.total, "relevances", relevance.numel())
    require(ndcg_num > 0, "ndcg_num must be positive")
    positions = torch.arange(level.longest, device=scores.device)
    valid = positions < to_device(level.lengths[:, None], scores.device)
    table = padded(scores, level, level.longest, scores.new_zeros(1))
    gains = padded(relevance.reshape(-1).exp2() - 1, level, level.longest, scores.new_zeros(1))
    discounts = 1 / (positions + 2).to(scores.dtype).log()

    def ranked(keys: Tensor) -> Tensor:
        return keys.detach().where(valid, -torch.inf).argsort(dim=1, descending=True, stable=True)

    def dcg(order: Tensor) -> Tensor:
        return (gains.gather(1, order) * discounts)[:, :ndcg_num].sum(1)

    ideal = ranked(gains)
    best = dcg(ideal)
    unit = torch.where(best > 0, 1 / best, 0)
    ndcg = dcg(ranked(table)) * unit

    # Each pair, in the ideal order, weighs as much as swapping the two would change the NDCG.
    cut = discounts if max_sort_size < 0 else discounts * (positions < max_sort_size)
    gains, table = gains.gather(1, ideal), table.gather(1, ideal)
    swaps = ((gains[:, :, None] - gains[:, None]) * (cut[:, None] - cut)).abs().triu(1)
    losses = torch.nn.functional.softplus(table[:, None] - table[:, :, None])
    loss = (swaps * valid[:, None] * losses).sum((1, 2)) * unit
    row_loss = loss / valid.sum(1).clamp(min=1)
    return take(ndcg + (row_loss - row_loss.detach()), level.segment_ids).view(x.rows.shape)
