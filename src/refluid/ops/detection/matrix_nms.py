"""Suppression that lowers scores in place of dropping boxes, for all of a class's boxes at once."""

import numpy as np
import torch
from torch import Tensor

from refluid.core.checks import check_shape
from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.core.values import Ragged
from refluid.ir import LoD, VarSpec, VarType
from refluid.ops.detection.greedy_nms import box_planes, plane_iou
from refluid.ops.detection.nms import shared_box_candidates
from refluid.ops.detection.top_k import argsort_by_group, group_level
from refluid.ops.sequence.rows import take


def _matrix_nms_shape(boxes: VarSpec) -> tuple[VarSpec, VarSpec]:
    require_shape("BBoxes", boxes.shape, [-1, -1, 4])
    rows, levels = boxes.shape[1], max(boxes.lod_level, 1)
    return VarSpec((rows, 6), floats(boxes).dtype, levels), VarSpec(
        (rows, 1), VarType.INT32, levels
    )


@operator(
    "BBoxes, Scores -> Out, Index", infer=_matrix_nms_shape, sized_by=["Scores"], no_grad=True
)
def matrix_nms(
    boxes: Tensor,
    scores: Tensor,
    *,
    background_label: int = 0,
    score_threshold: float,
    post_threshold: float = 0.0,
    nms_top_k: int,
    keep_top_k: int,
    normalized: bool = True,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
) -> tuple[Ragged, Ragged]:
    """Each image's detections by falling decayed score, and their indices."""
    require_shape("Scores", scores.shape, [-1] * 3)
    images, classes, count = scores.shape
    check_shape("BBoxes", boxes, images, count, 4)
    values, corners = scores.numpy(force=True), boxes.flatten(0, 1)
    found = shared_box_candidates(values, score_threshold, background_label, nms_top_k)
    found = found.at(argsort_by_group(found.image * classes + found.label, found.score, nms_top_k))
    groups = group_level(found.image * classes + found.label, 0)
    planes, _, extra = box_planes(take(corners, found.box), groups, normalized)
    sigma = gaussian_sigma if use_gaussian else None
    sizes = [size for size in groups.lengths.tolist() if size]
    if sizes:
        decays = torch.cat([_decays(group, extra, sigma) for group in planes.split(sizes, 1)])
        found = found._replace(score=found.score * decays.numpy(force=True))
    found = found.at(found.score > post_threshold)
    found = found.at(argsort_by_group(found.image, found.score, keep_top_k))
    lod = LoD([group_level(found.image, images)])
    labels_and_scores = corners.new_tensor(np.stack([found.label, found.score], 1))
    rows = torch.cat([labels_and_scores, take(corners, found.box)], 1)
    return Ragged(rows, lod), Ragged(corners.new_tensor(found.box[:, None], dtype=torch.int32), lod)


def _decays(planes: Tensor, extra: float, sigma: float | None) -> Tensor:
    """Each box's factor: the least that a better box leaves it, given that one's worst overlap."""
    overlaps = plane_iou(planes[:, :, None], planes[:, None], extra).nan_to_num_(0).triu_(1)
    worst = overlaps.amax(0)[:, None]
    if sigma is None:
        return ((1 - overlaps) / (1 - worst)).nan_to_num_(1).amin(0)
    return ((worst.square() - overlaps.square()) * sigma).amin(0).exp()
