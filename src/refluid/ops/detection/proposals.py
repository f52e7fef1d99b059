"""Regions that may hold an object, and their way through the levels of a feature pyramid."""

import math

import numpy as np
import torch
from torch import Tensor

from refluid.core.checks import check_shape, check_size
from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape, without_lod
from refluid.core.transfers import to_device
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import LoD, VarSpec, VarType
from refluid.ops.detection.anchors import clip_boxes, decode_deltas, image_rows
from refluid.ops.detection.greedy_nms import nms
from refluid.ops.detection.top_k import group_level
from refluid.ops.sequence.rows import take

MAX_LOG_SCALE = math.log(1000 / 16)


def _generate_proposals_shape(scores: VarSpec, deltas: VarSpec) -> tuple[VarSpec, ...]:
    return (
        VarSpec((-1, 4), floats(deltas).dtype, 1),
        VarSpec((-1, 1), floats(scores).dtype, 1),
        VarSpec(scores.shape[:1], VarType.INT64),
    )


@operator(
    "Scores, BboxDeltas, ImInfo, Anchors, Variances -> RpnRois, RpnRoiProbs, RpnRoisLod",
    infer=_generate_proposals_shape,
    declares=without_lod(_generate_proposals_shape),
    sized_by=["Scores"],
    no_grad=True,
)
def generate_proposals(
    scores: Tensor,
    deltas: Tensor,
    im_info: Tensor,
    anchors: Tensor,
    variances: Tensor,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> tuple[Ragged, Ragged, Tensor]:
    """Each image's best anchors, moved, clipped and suppressed, their scores and their row ends."""
    require_shape("Scores", scores.shape, [-1] * 4)
    images, kinds, height, width = scores.shape
    count = kinds * height * width
    check_shape("BboxDeltas", deltas, images, 4 * kinds, height, width)
    check_size("Anchors", anchors, 4 * count)
    check_size("Variances", variances, 4 * count)
    limit = min(pre_nms_top_n, count) if pre_nms_top_n > 0 else count
    scores, best = scores.permute(0, 2, 3, 1).flatten(1).topk(limit)
    deltas = deltas.permute(0, 2, 3, 1).reshape(images, count, 4).take_along_dim(best[..., None], 1)
    deltas = deltas * variances.reshape(count, 4)[best]
    sizes, scales = image_rows(im_info, images).to(deltas.dtype)[:, None].split(2, -1)
    # Without the offset, a box ends just before its second corner, and may reach the image's edge.
    beyond = 1 - pixel_offset
    ends = deltas.new_tensor([0, 0, beyond, beyond])
    boxes = decode_deltas(anchors.reshape(count, 4)[best] - ends, deltas, MAX_LOG_SCALE) + ends
    boxes = clip_boxes(boxes, sizes + beyond)
    sides = (boxes[..., 2:] - boxes[..., :2]) / scales + int(pixel_offset)
    kept = np.flatnonzero((sides >= max(min_size, 1)).all(-1).numpy(force=True))
    boxes = boxes.flatten(0, 1)
    if nms_thresh > 0:
        level, candidates = group_level(kept // limit, images), take(boxes, kept).cpu()
        flags = nms(
            candidates, level=level, threshold=nms_thresh, decay=eta, normalized=not pixel_offset
        )
        kept = kept[flags.numpy()]
        if post_nms_top_n > 0:
            kept = kept[group_level(kept // limit, images).positions < post_nms_top_n]
    lod = LoD([group_level(kept // limit, images)])
    return (
        Ragged(take(boxes, kept), lod),
        Ragged(take(scores.reshape(-1, 1), kept), lod),
        to_device(lod[0].offsets[1:].copy(), boxes.device),
    )


def _collect_shape(
    regions: list[VarSpec], scores: list[VarSpec], *, post_nms_top_n: int
) -> VarSpec:
    require(len(regions) == len(scores), "each level must have both regions and scores")
    require(post_nms_top_n >= 0, f"post_nms_topN must not be negative, but is {post_nms_top_n}")
    for level_regions, level_scores in zip(regions, scores):
        require_shape("MultiLevelRois", level_regions.shape, [-1, 4])
        require_shape("MultiLevelScores", level_scores.shape, [-1, 1])
    return VarSpec((-1, 4), floats(regions[0]).dtype, 1)


def _collect_declared(
    regions: list[VarSpec], scores: list[VarSpec], *, post_nms_top_n: int
) -> VarSpec:
    spec = _collect_shape(regions, scores, post_nms_top_n=post_nms_top_n)
    return spec.with_shape(post_nms_top_n, 4)


@operator(
    "MultiLevelRois, MultiLevelScores -> FpnRois",
    infer=_collect_shape,
    declares=_collect_declared,
    no_grad=True,
)
def collect_fpn_proposals(
    regions: list[Ragged], scores: list[Tensor], *, post_nms_top_n: int
) -> Ragged:
    """The best regions of all levels and of the whole batch, by image and by falling score."""
    levels = [each.sequences for each in regions]
    for level, level_scores in zip(levels, scores):
        check_shape("MultiLevelScores", level_scores, level.total, 1)
    images = np.concatenate([level.segment_ids for level in levels])
    # Of equal scores the later comes first, as in Fluid.
    best = torch.cat(scores).numpy(force=True).ravel().argsort(kind="stable")[::-1][:post_nms_top_n]
    best = best[images[best].argsort(kind="stable")]
    lod = LoD([group_level(images[best], max(level.count for level in levels))])
    return Ragged(take(torch.cat([each.rows for each in regions]), best), lod)


def _distribute_shape(
    regions: VarSpec, *, min_level: int, max_level: int, refer_scale: int
) -> tuple[list[VarSpec], VarSpec]:
    require(min_level <= max_level, f"min_level {min_level} is above max_level {max_level}")
    require(refer_scale > 0, f"refer_scale must be positive, not {refer_scale}")
    levels = [floats(regions).with_shape(-1, 4)] * (max_level - min_level + 1)
    return levels, VarSpec((-1, 1), VarType.INT32)


@operator("FpnRois -> MultiFpnRois, RestoreIndex", infer=_distribute_shape, no_grad=True)
def distribute_fpn_proposals(
    regions: Ragged,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Ragged], Tensor]:
    """The regions of each level, by their size, and where each region is once those are joined."""
    images, boxes = regions.sequences, regions.rows
    check_shape("FpnRois", boxes, images.total, 4)
    sides = boxes[:, 2:] - boxes[:, :2]
    areas = (sides + int(pixel_offset)).prod(1).where((sides >= 0).all(1), 0)
    levels = ((areas.sqrt() / refer_scale + 1e-6).log2() + refer_level).floor()
    targets = levels.clamp(min_level, max_level).numpy(force=True)
    members = [np.flatnonzero(targets == level) for level in range(min_level, max_level + 1)]
    parts = [
        Ragged(take(boxes, rows), LoD([group_level(images.segment_ids[rows], images.count)]))
        for rows in members
    ]
    restore = np.concatenate(members).argsort().astype(np.int32)
    return parts, to_device(restore[:, None], boxes.device)
