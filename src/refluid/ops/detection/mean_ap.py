"""The mean average precision of detections."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from refluid.core.checks import check_indices, check_shape, check_size
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet, require
from refluid.ir import Level, LoD, VarSpec, VarType
from refluid.ir.lod import Indices
from refluid.ops.detection.boxes import box_iou
from refluid.ops.detection.top_k import argsort_by_group, group_level
from refluid.ops.sequence.rows import range_indices
from refluid.ops.sequence.segments import segment_argmax

Averaging = Literal["integral", "11point"]
_LABEL_COLUMNS = "a row of Label is a class, perhaps whether it is difficult, and four corners"


def _detection_map_shape(found: VarSpec, truth: VarSpec, *, class_num: int) -> tuple[VarSpec, ...]:
    require_shape("DetectRes", found.shape, [-1, 6])
    require(truth.rank == 2 and truth.shape[1] in (-1, 5, 6), _LABEL_COLUMNS)
    tally = VarSpec((-1, 2), found.dtype)
    return VarSpec((class_num, 1), VarType.INT32), tally, tally, found.with_shape(1)


@operator(
    "DetectRes, Label, HasState, PosCount, TruePos, FalsePos"
    " -> AccumPosCount, AccumTruePos, AccumFalsePos, MAP",
    infer=_detection_map_shape,
    no_grad=True,
    refuses={"background_label": 0},
)
def detection_map(
    found: Ragged,
    truth: Ragged,
    has_state: Tensor | None,
    old_counts: Tensor | None,
    old_hits: Ragged | None,
    old_misses: Ragged | None,
    *,
    class_num: int,
    overlap_threshold: float = 0.5,
    evaluate_difficult: bool = True,
    ap_type: Averaging = "integral",
) -> tuple[Tensor, Ragged, Ragged, Tensor]:
    """The mean, over the classes that have true boxes, of their average precision.

    The other outputs can be fed back, to add a batch to those before it: each class's number of
    true boxes, and two sequences a class of (score, flag), for its right and wrong detections.
    """
    images = truth.sequences
    require(truth.rows.ndim == 2 and truth.rows.shape[1] in (5, 6), _LABEL_COLUMNS)
    if found.rows.shape == (1, 1):  # what multiclass_nms gives when it finds nothing
        found = Ragged(found.rows.new_empty(0, 6), LoD([Level([0] * (images.count + 1))]))
    check_shape("DetectRes", found.rows, len(found.rows), 6)
    if found.sequences.count != images.count:
        raise EnforceNotMet(f"DetectRes must have {images.count} sequences, as Label does")

    counted = np.ones(images.total, bool)
    if truth.rows.shape[1] == 6 and not evaluate_difficult:
        counted = np.abs(truth.rows[:, 1].numpy(force=True)) < 1e-6
    counts = np.bincount(_classes(truth, class_num)[counted], minlength=class_num)
    labels, hits, misses = _true_and_false_positives(
        found, truth, counted, class_num, overlap_threshold
    )
    if has_state is not None and old_counts is not None and has_state.item():
        if old_hits is None or old_misses is None or old_hits.lod != old_misses.lod:
            raise EnforceNotMet("PosCount needs a TruePos and a FalsePos with the same sequences")
        check_size("PosCount", old_counts, class_num)
        counts = counts + old_counts.numpy(force=True).ravel()
        labels = np.concatenate([old_hits.sequences.segment_ids, labels])
        hits = np.concatenate([old_hits.rows.numpy(force=True), hits])
        misses = np.concatenate([old_misses.rows.numpy(force=True), misses])

    order, level = labels.argsort(kind="stable"), group_level(labels, class_num)
    hits, misses = hits[order], misses[order]
    tallies = zip(np.split(hits, level.offsets[1:-1]), np.split(misses, level.offsets[1:-1]))
    scores = [_average_precision(*tally, n, ap_type) for tally, n in zip(tallies, counts) if n]
    new = found.rows.new_tensor
    return (
        new(counts[:, None], dtype=torch.int32),
        Ragged(new(hits), LoD([level])),
        Ragged(new(misses), LoD([level])),
        new([sum(scores) / max(len(scores), 1)]),
    )


def _classes(boxes: Ragged, class_num: int) -> Indices:
    classes = boxes.rows[:, 0].long()
    check_indices("class", classes, class_num)
    return classes.numpy(force=True)


def _true_and_false_positives(
    found: Ragged, truth: Ragged, counted: np.ndarray, class_num: int, threshold: float
) -> tuple[Indices, np.ndarray, np.ndarray]:
    """The class, (score, is right) and (score, is wrong) of the detections that count.

    A detection is right if it is the best-scored of those that cover a true box.
    """
    true_groups, found_groups = (
        each.sequences.segment_ids * class_num + _classes(each, class_num)
        for each in (truth, found)
    )
    rows = found.rows.numpy(force=True)
    order = argsort_by_group(found_groups, rows[:, 1])
    rows, found_groups = rows[order], found_groups[order]
    matched = _match_ground_truth(
        rows[:, 2:].clip(0, 1), found_groups, truth.rows.numpy(force=True), true_groups, threshold
    )
    right = np.zeros(len(rows), bool)
    right[np.unique(matched, return_index=True)[1]] = True
    right &= matched >= 0
    evaluated = np.append(counted, True)[matched]
    hits, misses = (np.stack([rows[:, 1], flags], 1)[evaluated] for flags in (right, ~right))
    return found_groups[evaluated] % class_num, hits, misses


def _match_ground_truth(
    boxes: np.ndarray, groups: Indices, truth: np.ndarray, true_groups: Indices, threshold: float
) -> Indices:
    """For each box, the row of `truth` in its group that it overlaps most, if enough, or -1."""
    order = true_groups.argsort(kind="stable")
    starts, ends = (true_groups[order].searchsorted(groups + step) for step in (0, 1))
    pairs = Level.from_lengths(ends - starts)
    candidates = order[range_indices(starts, pairs)]
    ours, theirs = (
        torch.as_tensor(boxes[pairs.segment_ids]),
        torch.as_tensor(truth[candidates, -4:]),
    )
    iou = box_iou(ours.t(), theirs.t()).nan_to_num_(0.0)
    best = segment_argmax(iou, level=pairs).numpy()
    return np.append(np.where(iou.numpy() > threshold, candidates, -1), -1)[best]


def _average_precision(hits: np.ndarray, misses: np.ndarray, count: int, how: Averaging) -> float:
    right, wrong = (
        each[np.argsort(-each[:, 0], kind="stable"), 1].cumsum() for each in (hits, misses)
    )
    # Recall is rounded to the detections' precision before it meets the tenths, as in Fluid.
    precision, recall = right / (right + wrong), (right / int(count)).astype(np.float64)
    if how == "integral":
        return float((precision * np.diff(recall, prepend=0)).sum())
    return sum(float(precision[recall >= tenth / 10].max(initial=0)) for tenth in range(11)) / 11
