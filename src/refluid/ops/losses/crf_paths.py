"""Linear-chain conditional random fields: the cost of a path, and the best path.

Rows 0 and 1 of `transition` weigh each tag as a start and as an end. Row `2 + i` weighs the moves
from tag `i`.
"""

import torch
from torch import Tensor

from refluid.core.checks import (
    check_rows,
    check_shape,
    check_size,
    checked_indices,
    matrix_shape,
)
from refluid.core.primitive import operator
from refluid.core.transfers import level_array, to_device
from refluid.errors import EnforceNotMet
from refluid.ir import Level, VarSpec, VarType
from refluid.ops.rnn.scan import scan


def crf_shape(emission: Tensor, transition: Tensor, level: Level) -> tuple[int, int]:
    rows, tags = matrix_shape("the emission", emission)
    if not tags:
        raise EnforceNotMet(f"the emission has no tags: its shape is {[rows, tags]}")
    check_shape("the transition", transition, tags + 2, tags)
    check_rows(level, rows)
    return rows, tags


def checked_labels(emission: Tensor, transition: Tensor, labels: Tensor, level: Level) -> Tensor:
    """The labels as a vector beside the emission, once everything is known to fit."""
    rows, tags = crf_shape(emission, transition, level)
    check_size("the labels", labels, rows)
    labels = checked_indices("label", labels, tags)
    return labels.reshape(rows).to(emission.device, torch.int64).contiguous()


@operator(
    "Emission, Transition, Label -> Loss",
    infer=lambda emission, *, level: emission.with_shape(level.count, 1),
    no_grad=["Label"],
    internal=True,
)
def crf_loss(emission: Tensor, transition: Tensor, labels: Tensor, *, level: Level) -> Tensor:
    """The negative log-likelihood of each sequence's labels, as a column. An empty one costs 0."""
    labels = checked_labels(emission, transition, labels, level)
    first, last = _ends(level, emission.device)
    sequences = level_array(level, "segment_ids", emission.device)
    came_from = torch.where(first, 0, labels.roll(1) + 2)
    gains = emission.gather(1, labels[:, None])[:, 0] + transition[came_from, labels]
    finals = _path_scores(emission, transition, level, best=False)[last] + transition[1]
    totals = finals.logsumexp(1) - transition[1, labels[last]]
    cost = emission.new_zeros(level.count).index_add(0, sequences, -gains)
    return cost.index_add(0, sequences[last], totals)[:, None]


@operator(
    "Emission, Transition -> Path",
    infer=lambda *, level: VarSpec((level.total, 1), VarType.INT64),
    no_grad=True,
    internal=True,
)
def viterbi(emission: Tensor, transition: Tensor, *, level: Level) -> Tensor:
    """The tags on each sequence's best path, as a column. The lowest tag wins a tie."""
    crf_shape(emission, transition, level)
    emission, transition = emission.detach(), transition.detach()

    def step(scores: Tensor, following: Tensor) -> list[Tensor]:
        return [(scores + leaving[following]).argmax(1)]

    # Row `j` weighs the moves to tag `j`, and one more row the moves to the end.
    leaving = torch.cat([transition[2:].T, transition[1:2]])
    end = torch.full([level.count], len(leaving) - 1, device=emission.device)
    scores = _path_scores(emission, transition, level, best=True)
    return scan(step, scores, [end], level, reverse=True)[0][:, None]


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
