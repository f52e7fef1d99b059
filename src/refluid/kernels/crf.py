"""Linear-chain conditional random fields: the cost of a path, and the best path.

Rows 0 and 1 of `transition` weigh each tag as a start and as an end. Row `2 + i` weighs the moves
from tag `i`.
"""

from typing import Any

import torch
from torch import Tensor

from refluid.core.checks import check_range, check_rows, check_shape, check_size, matrix_shape
from refluid.core.dispatch import first_order, needs_grad, supports_kernel
from refluid.core.transfers import to_device
from refluid.errors import EnforceNotMet
from refluid.ir import Level
from refluid.kernels.launch import (
    Routine,
    address,
    launch,
    launch_sequences,
    share_sequences,
    threads_for,
)
from refluid.kernels.pipelines import Stage
from refluid.kernels.products import multiply, pack_matrices
from refluid.kernels.stepping import scan

_COST, _GRADIENT, _VITERBI = Routine("crf.cost"), Routine("crf.gradient"), Routine("crf.viterbi")
# Native code multiplies probabilities. While no two transitions differ by more than this, a path
# that underflows float32 can never matter again. Otherwise the twin adds logarithms.
_WIDEST_SPREAD = 32.0


def crf_loss(emission: Tensor, transition: Tensor, labels: Tensor, level: Level) -> Tensor:
    """The negative log-likelihood of each sequence's labels, as a column. An empty one costs 0."""
    rows, tags = _checked_shape(emission, transition, level)
    check_size("the labels", labels, rows)
    check_range("label", labels, tags)
    labels = labels.reshape(rows).to(emission.device, torch.int64).contiguous()
    if rows and supports_kernel(emission, transition):
        low, high = map(float, transition.detach().aminmax())
        if high - low <= _WIDEST_SPREAD:
            if needs_grad(emission, transition):
                return _Loss.apply(emission, transition, labels, level, high)
            return _costs(emission, transition, labels, level, high)[0]
    return _plain_loss(emission, transition, labels, level)


def viterbi(emission: Tensor, transition: Tensor, level: Level) -> Tensor:
    """The tags on each sequence's best path, as a column. The lowest tag wins a tie."""
    rows, tags = _checked_shape(emission, transition, level)
    if not supports_kernel(emission, transition):
        return _plain_viterbi(emission.detach(), transition.detach(), level)
    path = emission.new_empty(rows, 1, dtype=torch.int64)
    tensors = emission.contiguous(), transition.contiguous(), emission.new_empty(rows, tags), path
    launch_sequences(_VITERBI, level, 2 * tags * tags, tags, *map(address, tensors))
    return path


def viterbi_stage(transition: Tensor) -> Stage | None:
    """`viterbi`, for a pipeline."""
    tags, transition = transition.shape[-1], transition.contiguous()
    if not (tags and transition.shape == (tags + 2, tags) and supports_kernel(transition)):
        return None

    def chains(level: Level, source: int, path: int, scores: int, _refused: int) -> list[bytes]:
        rest = tags, source, transition.data_ptr(), scores, path
        spans = share_sequences(level, threads_for(2 * level.total * tags * tags))
        return [_VITERBI.call(level.address, *span, *rest) for span in spans]

    return Stage(chains, (tags,), 1, spare=tags, writes=torch.int64)


def _checked_shape(emission: Tensor, transition: Tensor, level: Level) -> tuple[int, int]:
    rows, tags = matrix_shape("the emission", emission)
    if not tags:
        raise EnforceNotMet(f"the emission has no tags: its shape is {[rows, tags]}")
    check_shape("the transition", transition, tags + 2, tags)
    check_rows(level, rows)
    return rows, tags


def _costs(
    emission: Tensor, transition: Tensor, labels: Tensor, level: Level, shift: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    emission, transition = emission.contiguous(), transition.contiguous()
    tags = emission.shape[1]
    odds = (transition - shift).exp_()
    alphas, chances = torch.empty_like(emission), torch.empty_like(emission)
    costs = emission.new_empty(level.count, 1)
    tensors = labels, odds, pack_matrices([odds[2:]]), alphas, chances, emission, transition
    launch_sequences(
        _COST, level, 4 * tags * tags, tags, *map(address, tensors), shift, address(costs)
    )
    return costs, odds, alphas, chances


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, emission: Tensor, transition: Tensor, labels: Tensor, level: Level, shift: float
    ) -> Tensor:
        costs, *kept = _costs(emission, transition, labels, level, shift)
        ctx.level = level
        # The labels may be a view of a fed array, which its owner is free to change.
        ctx.save_for_backward(labels.clone(), *kept)
        return costs

    @staticmethod
    @first_order
    def backward(ctx: Any, d_costs: Tensor) -> tuple[Tensor | None, ...]:
        labels, odds, alphas, chances = ctx.saved_tensors
        rows, tags = alphas.shape
        ranges = share_sequences(ctx.level, threads_for(4 * rows * tags * tags))
        d_emission, onward = torch.empty_like(alphas), torch.empty_like(alphas)
        shares = odds.new_zeros(len(ranges), tags + 2, tags)
        given = labels, odds, pack_matrices([odds[2:].t()]), alphas, chances, d_costs.contiguous()
        offsets = ctx.level.address
        chains = [
            _GRADIENT.call(offsets, *span, tags, *map(address, (*given, d_emission, share, onward)))
            for span, share in zip(ranges, shares)
        ]
        launch(chains, tags)
        d_transition = shares.sum(0)
        d_transition[2:].addcmul_(odds[2:], multiply(alphas.t(), onward))
        return d_emission, d_transition, None, None, None


def _ends(level: Level, device: torch.device) -> tuple[Tensor, Tensor]:
    """Whether each row is the first of its sequence, and the numbers of the rows that end one."""
    last = level.offsets[1:][level.lengths > 0] - 1
    return to_device(level.positions == 0, device), to_device(last, device)


def _path_scores(emission: Tensor, transition: Tensor, level: Level, best: bool) -> Tensor:
    """For each row and tag, the best score of the paths that reach it, or their log-sum-exp."""
    start, moves = transition[0], transition[2:]
    reduce = torch.amax if best else torch.logsumexp

    def step(rows: Tensor, _scores: Tensor, arriving: Tensor) -> list[Tensor]:
        scores = arriving + rows
        return [scores, reduce(scores[:, :, None] + moves, 1)]

    return scan(step, emission, [start.expand(level.count, -1)] * 2, level)[0]


def _plain_loss(emission: Tensor, transition: Tensor, labels: Tensor, level: Level) -> Tensor:
    first, last = _ends(level, emission.device)
    sequences = to_device(level.segment_ids, emission.device)
    came_from = torch.where(first, 0, labels.roll(1) + 2)
    gains = emission.gather(1, labels[:, None])[:, 0] + transition[came_from, labels]
    finals = _path_scores(emission, transition, level, best=False)[last] + transition[1]
    totals = finals.logsumexp(1) - transition[1, labels[last]]
    cost = emission.new_zeros(level.count).index_add(0, sequences, -gains)
    return cost.index_add(0, sequences[last], totals)[:, None]


def _plain_viterbi(emission: Tensor, transition: Tensor, level: Level) -> Tensor:
    def step(scores: Tensor, following: Tensor) -> list[Tensor]:
        return [(scores + leaving[following]).argmax(1)]

    # Row `j` weighs the moves to tag `j`, and one more row the moves to the end.
    leaving = torch.cat([transition[2:].T, transition[1:2]])
    end = torch.full([level.count], len(leaving) - 1, device=emission.device)
    scores = _path_scores(emission, transition, level, best=True)
    return scan(step, scores, [end], level, reverse=True)[0][:, None]
