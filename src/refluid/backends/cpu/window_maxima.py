"""Each filter's greatest response to a window of rows, in each sequence."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.dispatch import first_order, needs_grad
from refluid.ir import Level
from refluid.ops.sequence.segments import segment_argmax
from refluid.ops.sequence.windows import window_matmul, window_maxima


def _is_recorded(rows: Tensor, windows: Tensor, weight: Tensor, *, level: Level) -> bool:
    return level.total > 0 and needs_grad(rows, weight)


@window_maxima.kernel("cpu", torch.float32, when=_is_recorded, exempt=["Windows"])
def _window_maxima(rows: Tensor, windows: Tensor, weight: Tensor, *, level: Level) -> Tensor:
    return _WindowMaxima.apply(rows, weight, windows, level)


class _WindowMaxima(torch.autograd.Function):
    """Its backward reads one window for each sequence and filter, and not every row."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, windows: Tensor, level: Level) -> Tensor:
        responses = window_matmul(rows, windows, weight)
        best = segment_argmax(responses, level=level)
        found, best = best >= 0, best.clamp(min=0)
        ctx.save_for_backward(rows, weight, windows[best], found)
        return responses.gather(0, best).where(found, 0)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, winners, found = ctx.saved_tensors
        sequences, filters, length = winners.shape
        # Each (sequence, filter, place in the window) links one row to one piece of a filter.
        strengths = grad.where(found, 0).unsqueeze(2).expand_as(winners).reshape(sequences, -1)
        winners = winners.view(sequences, -1)
        for_rows = for_weight = None
        if ctx.needs_input_grad[0]:
            sorted_rows, links = winners.view(-1).sort()
            starts = torch.searchsorted(sorted_rows, torch.arange(len(rows)))
            pieces = weight.t().reshape(filters * length, -1).contiguous()
            for_rows = _weighted_sums(
                pieces, links % len(pieces), strengths.view(-1)[links], starts
            )
        if ctx.needs_input_grad[1]:
            sums = _weighted_sums(rows, winners.t().contiguous(), strengths.t().contiguous())
            for_weight = sums.view(filters, -1).t()
        return for_rows, for_weight, None, None


def _weighted_sums(
    table: Tensor, ids: Tensor, weights: Tensor, starts: Tensor | None = None
) -> Tensor:
    return F.embedding_bag(ids, table.detach(), starts, mode="sum", per_sample_weights=weights)
