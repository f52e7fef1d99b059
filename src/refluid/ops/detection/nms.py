"""From a score for every box and class to a few detections an image."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from refluid.core.checks import check_shape
from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import Level, LoD, VarSpec, VarType
from refluid.ir.lod import Indices
from refluid.ops.detection.greedy_nms import nms
from refluid.ops.detection.polygons import POLYGON_SIZES, polygon_nms
from refluid.ops.detection.top_k import argsort_by_group, group_level, top_k_candidates
from refluid.ops.sequence.rows import take


class Candidates(NamedTuple):
    image: Indices
    label: Indices
    box: Indices  # counted through the whole batch
    score: np.ndarray

    def at(self, indices: np.ndarray) -> "Candidates":
        return Candidates(*(column[indices] for column in self))


def _multiclass_nms_shape(boxes: VarSpec, scores: VarSpec) -> VarSpec:
    rows = boxes.shape[1] if scores.rank == 3 else -1
    return VarSpec((rows, boxes.shape[2] + 2), floats(boxes).dtype, max(boxes.lod_level, 1))


def _multiclass_nms2_shape(boxes: VarSpec, scores: VarSpec) -> tuple[VarSpec, VarSpec]:
    found = _multiclass_nms_shape(boxes, scores)
    return found, found.with_shape(found.shape[0], 1).with_dtype(VarType.INT32)


def shared_box_candidates(
    scores: np.ndarray, threshold: float, ignored: int, limit: int
) -> Candidates:
    """`scores` is [images, classes, boxes]."""
    scores = np.ascontiguousarray(scores)
    eligible = (scores > threshold) & (np.arange(scores.shape[1]) != ignored)[:, None]
    image, label, box = np.unravel_index(top_k_candidates(scores, eligible, limit), scores.shape)
    return Candidates(image, label, image * scores.shape[2] + box, scores[image, label, box])


def _per_class_box_candidates(
    scores: np.ndarray, threshold: float, ignored: int, images: Level
) -> Candidates:
    """`scores` is [regions, classes], and a region has a box for each class."""
    box = np.flatnonzero((scores > threshold) & (np.arange(scores.shape[1]) != ignored))
    region, label = np.divmod(box, scores.shape[1])
    return Candidates(images.segment_ids[region], label, box, scores[region, label])


@operator(
    "BBoxes, Scores -> Out, Index", infer=_multiclass_nms2_shape, sized_by=["Scores"], no_grad=True
)
def multiclass_nms2(
    boxes: Ragged,
    scores: Tensor,
    *,
    background_label: int = 0,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
    keep_top_k: int,
    normalized: bool = True,
) -> tuple[Ragged, Ragged]:
    """Each image's best boxes that overlap no better one of their class, and their indices.

    A row is a class, a score and four corners, or the vertices of a polygon.
    """
    require(scores.ndim in (2, 3), "Scores must have two or three axes")
    size = boxes.rows.shape[-1] if boxes.rows.shape[-1] in POLYGON_SIZES else 4
    shared, classes = scores.ndim == 3, scores.shape[1]
    if shared:
        check_shape("BBoxes", boxes.rows, len(scores), scores.shape[2], size)
        images = len(scores)
        found = shared_box_candidates(
            scores.numpy(force=True), score_threshold, background_label, nms_top_k
        )
    else:
        check_shape("BBoxes", boxes.rows, *scores.shape, size)
        images = boxes.sequences.count
        found = _per_class_box_candidates(
            scores.numpy(force=True), score_threshold, background_label, boxes.sequences
        )

    def in_order(found: Candidates) -> Candidates:
        last = -found.score if shared else found.box
        return found.at(np.lexsort((last, found.label, found.image)))

    corners = boxes.rows.flatten(0, 1)
    found = found.at(argsort_by_group(found.image * classes + found.label, found.score, nms_top_k))
    groups = group_level(found.image * classes + found.label, 0)
    candidate_boxes = take(corners, found.box).cpu()
    if size == 4:
        kept = nms(
            candidate_boxes,
            level=groups,
            threshold=nms_threshold,
            decay=nms_eta,
            normalized=normalized,
        ).numpy()
    else:
        kept = polygon_nms(candidate_boxes.numpy(force=True), groups, nms_threshold, nms_eta)
    found = found.at(kept)
    found = found if shared else in_order(found)
    found = in_order(found.at(argsort_by_group(found.image, found.score, keep_top_k)))

    lod = LoD([group_level(found.image, images)])
    labels_and_scores = corners.new_tensor(np.stack([found.label, found.score], 1))
    rows = torch.cat([labels_and_scores, take(corners, found.box)], 1)
    return Ragged(rows, lod), Ragged(corners.new_tensor(found.box[:, None], dtype=torch.int32), lod)


@operator("BBoxes, Scores -> Out", infer=_multiclass_nms_shape, sized_by=["Scores"], no_grad=True)
def multiclass_nms(
    boxes: Ragged,
    scores: Tensor,
    *,
    background_label: int = 0,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
    keep_top_k: int,
    normalized: bool = True,
) -> Ragged:
    """The detections of `multiclass_nms2`, or [[-1]] if the whole batch has none."""
    found, _ = multiclass_nms2(
        boxes,
        scores,
        background_label=background_label,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        nms_threshold=nms_threshold,
        nms_eta=nms_eta,
        keep_top_k=keep_top_k,
        normalized=normalized,
    )
    return found if len(found.rows) else Ragged(found.rows.new_tensor([[-1]]), LoD([Level([0, 1])]))
