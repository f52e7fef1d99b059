"""Which true box each prior is trained towards, and which priors are trained as background."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from refluid.core.checks import check_indices, check_shape, matrix_shape
from refluid.core.dtypes import floats, ints
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.core.transfers import to_device
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet, require
from refluid.ir import Level, LoD, VarSpec, VarType
from refluid.ir.lod import Indices
from refluid.ops.detection.top_k import argsort_by_group, group_level, top_k_candidates
from refluid.ops.sequence.segments import segment_argmax

MiningType = Literal["max_negative", "hard_example"]
UNMATCHED = -1
_MIN_SIMILARITY = 1e-6


def _bipartite_match_shape(similarity: VarSpec) -> tuple[VarSpec, VarSpec]:
    require_shape("DistMat", similarity.shape, [-1, -1])
    return similarity.with_dtype(VarType.INT32), floats(similarity)


@operator(
    "DistMat -> ColToRowMatchIndices, ColToRowMatchDist", infer=_bipartite_match_shape, no_grad=True
)
def bipartite_match(
    similarity: Ragged,
    *,
    match_type: Literal["bipartite", "per_prediction"] = "bipartite",
    dist_threshold: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """For each sequence and column, the row that it is matched to or -1, and their similarity.

    The most similar pairs are taken first, each row and column once. With "per_prediction", each
    column that is left takes its most similar row, if that reaches `dist_threshold`.
    """
    rows, columns = matrix_shape("DistMat", similarity.rows)
    level = similarity.sequences if similarity.lod else Level([0, rows])
    matrix = similarity.rows.nan_to_num(0.0)
    matches = matrix.new_full((level.count, columns), UNMATCHED, dtype=torch.int32)
    match_dist = matrix.new_zeros(matches.shape)
    if not matrix.numel():
        return matches, match_dist
    if match_type == "per_prediction":
        best = segment_argmax(matrix, level=level)
        maxima = matrix.gather(0, best.clamp(min=0))
        close = (best >= 0) & (maxima >= max(dist_threshold, _MIN_SIMILARITY))
        matches = (best - best.new_tensor(level.offsets[:-1, None])).int().where(close, matches)
        match_dist = maxima.where(close, match_dist)
    row, column = _greedy_match(matrix.numpy(force=True), level)
    matches[level.segment_ids[row], column] = matches.new_tensor(level.positions[row])
    match_dist[level.segment_ids[row], column] = similarity.rows[row, column]
    return matches, match_dist


def _greedy_match(matrix: np.ndarray, level: Level) -> tuple[Indices, Indices]:
    """The rows and columns of the greedy matching of every sequence. It overwrites `matrix`.

    All rows claim their best column at once, and those that lose it to a stronger claim try their
    next. That ends in the same pairs as taking the best one at a time, and in few rounds.
    """
    rows, claims = np.arange(len(matrix)), matrix.argmax(1)
    while True:
        rows = rows[matrix[rows, claims[rows]] >= _MIN_SIMILARITY]
        indices = level.segment_ids[rows] * matrix.shape[1] + claims[rows]
        order = argsort_by_group(indices, matrix[rows, claims[rows]])
        beaten = rows[order[1:][np.diff(indices[order]) == 0]]
        if not len(beaten):
            return rows, claims[rows]
        matrix[beaten, claims[beaten]] = 0
        claims[beaten] = matrix[beaten].argmax(1)


def _target_assign_shape(
    x: VarSpec, matches: VarSpec, negatives: VarSpec | None
) -> tuple[VarSpec, VarSpec]:
    require_shape("X", x.shape, [-1] * 3)
    require_shape("MatchIndices", ints(matches).shape, [-1, -1])
    if negatives:
        require_shape("NegIndices", ints(negatives).shape, [-1, 1])
    return x.with_shape(*matches.shape, x.shape[2]), VarSpec((*matches.shape, 1))


@operator("X, MatchIndices, NegIndices -> Out, OutWeight", infer=_target_assign_shape, no_grad=True)
def target_assign(
    x: Ragged, matches: Tensor, negatives: Ragged | None, *, mismatch_value: int = 0
) -> tuple[Tensor, Tensor]:
    """For each prior, the row of its image's sequence that it is matched to, with weight 1.

    The other priors get `mismatch_value`, with weight 1 if they are negatives and otherwise 0.
    """
    level, (_, priors) = x.sequences, matrix_shape("MatchIndices", matches)
    check_shape("MatchIndices", matches, level.count, priors)
    matched = matches > UNMATCHED
    image, prior = matched.nonzero().unbind(1)
    offsets = image.new_tensor(level.offsets)
    row = offsets[image] + matches[image, prior]
    if (row >= offsets[image + 1]).any():
        raise EnforceNotMet("MatchIndices names a row past the end of its image's sequence in X")
    targets = x.rows.new_full((*matches.shape, x.rows.shape[2]), mismatch_value)
    targets[image, prior] = x.rows[row, prior % x.rows.shape[1]]
    if negatives is not None:
        if negatives.sequences.count != level.count:
            raise EnforceNotMet(f"NegIndices must have {level.count} sequences, as X does")
        check_indices("negative index", negatives.rows, priors)
        indices = negatives.sequences.segment_ids, negatives.rows.reshape(-1)
        targets[indices], matched[indices] = mismatch_value, True
    return targets, matched[..., None].float()


def _mine_hard_examples_shape(
    class_loss: VarSpec,
    box_loss: VarSpec | None,
    matches: VarSpec,
    *,
    neg_pos_ratio: float,
    neg_dist_threshold: float,
    sample_size: int,
    mining_type: MiningType,
) -> tuple[VarSpec, VarSpec]:
    require_shape("ClsLoss", class_loss.shape, [-1, -1])
    require_shape("MatchIndices", matches.shape, [-1, -1])
    if mining_type == "hard_example":
        require(sample_size > 0, f"sample_size must be positive, not {sample_size}")
    else:
        require(neg_pos_ratio > 0, f"neg_pos_ratio must be positive, not {neg_pos_ratio}")
        require(0 < neg_dist_threshold < 1, "the negatives' overlap must be between 0 and 1")
    return VarSpec((-1, 1), VarType.INT32), matches


@operator(
    "ClsLoss, LocLoss, MatchIndices, MatchDist -> NegIndices, UpdatedMatchIndices",
    infer=_mine_hard_examples_shape,
    no_grad=True,
)
def mine_hard_examples(
    class_loss: Tensor,
    box_loss: Tensor | None,
    matches: Tensor,
    match_dist: Tensor,
    *,
    neg_pos_ratio: float = 1.0,
    neg_dist_threshold: float = 0.5,
    sample_size: int = 0,
    mining_type: MiningType = "max_negative",
) -> tuple[Ragged, Tensor]:
    """Each image's unmatched priors of greatest loss, `neg_pos_ratio` for each matched one.

    "hard_example" takes the `sample_size` worst of all priors, and drops the other matches.
    """
    images, priors = matrix_shape("MatchIndices", matches)
    for slot, each in {"ClsLoss": class_loss, "LocLoss": box_loss, "MatchDist": match_dist}.items():
        check_shape(slot, each, images, priors)
    unmatched = matches.numpy(force=True) == UNMATCHED
    if mining_type == "max_negative":
        positives = np.count_nonzero(~unmatched, axis=1).astype(np.float32)
        quotas = np.minimum(positives * neg_pos_ratio, priors).astype(np.int64)
        chosen = _hardest(
            class_loss, unmatched & (match_dist.numpy(force=True) < neg_dist_threshold), quotas
        )
    else:
        loss = class_loss if box_loss is None else class_loss + box_loss
        chosen = _hardest(loss, np.ones_like(unmatched), np.full(images, sample_size))
        matches = matches.where(to_device(chosen, matches.device), UNMATCHED)
    image, prior = np.divmod(np.flatnonzero(chosen & unmatched), priors)
    negatives = matches.new_tensor(prior[:, None], dtype=torch.int32)
    return Ragged(negatives, LoD([group_level(image, images)])), matches


def _hardest(loss: Tensor, eligible: np.ndarray, quotas: Indices) -> np.ndarray:
    """Flags for the greatest eligible losses of each row, as many as its quota."""
    losses = loss.numpy(force=True)
    indices = top_k_candidates(losses, eligible & (quotas[:, None] > 0), int(quotas.max(initial=0)))
    rows = indices // losses.shape[1]
    chosen = np.zeros(losses.shape, bool)
    chosen.put(indices[argsort_by_group(rows, losses.take(indices), quotas[rows])], True)
    return chosen
