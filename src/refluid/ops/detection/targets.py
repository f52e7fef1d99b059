"""What anchors and regions should predict. As in Fluid, it is worked out on the host, by image."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from refluid.core.checks import check_range, check_shape, check_size
from refluid.core.dtypes import floats
from refluid.core.forking import default_generator
from refluid.core.primitive import Tag, operator
from refluid.core.shapes import require_shape, without_lod
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import Level, LoD, VarSpec, VarType
from refluid.ops.detection.anchors import encode_deltas, image_rows, pairwise_iou

# Overlaps this close count as equal.
_TIE = 1e-5


class _Truth(NamedTuple):
    """One image's objects, and its row of ImInfo."""

    boxes: Tensor
    crowd: Tensor
    classes: Tensor
    size: Tensor
    scale: Tensor


def _truths(boxes: Ragged, crowd: Tensor, classes: Tensor | None, info: Tensor) -> Iterator[_Truth]:
    level = boxes.sequences
    require(level.count > 0, "GtBoxes holds no images")
    check_shape("GtBoxes", boxes.rows, level.total, 4)
    check_size("IsCrowd", crowd, level.total)
    check_size("the classes of GtBoxes", classes, level.total)
    classes = torch.ones_like(crowd) if classes is None else classes
    columns = boxes.rows.detach(), crowd.flatten() != 0, classes.flatten().int()
    info = image_rows(info, level.count).to("cpu", boxes.rows.dtype)
    parts = (column.cpu().split(level.lengths.tolist()) for column in columns)
    return map(_Truth, *parts, info[:, :2], info[:, 2])


def _joined(parts: Sequence[Tensor], device: torch.device) -> Ragged:
    lod = LoD([Level.from_lengths([len(part) for part in parts])])
    return Ragged(torch.cat(list(parts)).to(device), lod)


def _sample(flags: Tensor, limit: int | None, use_random: bool) -> Tensor:
    """The ascending indices of at most `limit` flags that are set: any, or else the first."""
    indices = flags.nonzero()[:, 0]
    if use_random and limit is not None and len(indices) > limit:
        with default_generator():
            return indices[torch.randperm(len(indices))[:limit]].sort().values
    return indices[:limit]


def _share(count: int, fraction: float) -> int:
    return int(np.float32(count) * np.float32(fraction))


def _overlaps(objects: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """[objects, boxes], and each box's best, which is 0 in an image without objects."""
    overlaps = pairwise_iou(objects, boxes)
    return overlaps, overlaps.amax(0) if len(objects) else boxes.new_zeros(len(boxes))


def _first_set(flags: Tensor) -> Tensor:
    return flags.byte().argmax(0) if flags.numel() else torch.zeros(0, dtype=torch.int64)


def _assign_anchors(
    anchors: Tensor,
    numbers: Tensor,
    truth: _Truth,
    thresholds: tuple[float, float],
    batch_size: int = 0,
    fraction: float = 0.0,
    use_random: bool = False,
) -> tuple[Tensor, ...]:
    """One image's share of the outputs of `rpn_target_assign`. `numbers` names the anchors."""
    objects, classes = truth.boxes[~truth.crowd] * truth.scale, truth.classes[~truth.crowd]
    overlaps, best = _overlaps(objects, anchors)
    positive = (best >= thresholds[0]) & bool(len(objects))
    if overlaps.numel():
        positive |= (overlaps.amax(1, keepdim=True) - overlaps < _TIE).any(0)
    sampled = batch_size > 0 and fraction > 0
    chosen = _sample(positive, _share(batch_size, fraction) if sampled else None, use_random)
    room = max(batch_size - len(chosen), 0) if sampled else None
    background = _sample(best < thresholds[1], room, use_random)
    # An anchor on both sides is background, and leaves a regression target of weight 0 behind.
    foreground = chosen[~torch.isin(chosen, background)]
    dropped = len(chosen) - len(foreground)
    located = torch.cat([chosen[:1].repeat(dropped), foreground])
    matches = _first_set(overlaps[:, located] == best[located])
    labels = torch.cat([classes[matches[dropped:]], classes.new_zeros(len(background))])
    deltas = encode_deltas(anchors[located], objects[matches])
    weights = torch.ones_like(deltas)
    weights[:dropped] = 0
    scored = torch.cat([foreground, background])
    return numbers[located].int(), numbers[scored].int(), labels[:, None], deltas, weights


def _anchor_targets_shape(anchors: VarSpec, boxes: VarSpec) -> tuple[VarSpec, ...]:
    require_shape("Anchor", anchors.shape, [-1, 4])
    require_shape("GtBoxes", boxes.shape, [-1, 4])
    indices, deltas = VarSpec((-1,), VarType.INT32, 1), VarSpec((-1, 4), floats(anchors).dtype, 1)
    return indices, indices, indices.with_shape(-1, 1), deltas, deltas


@operator(
    "Anchor, GtBoxes, IsCrowd, ImInfo "
    "-> LocationIndex, ScoreIndex, TargetLabel, TargetBBox, BBoxInsideWeight",
    infer=_anchor_targets_shape,
    declares=without_lod(_anchor_targets_shape),
    no_grad=True,
    tags={Tag.RANDOM},
)
def rpn_target_assign(
    anchors: Tensor,
    boxes: Ragged,
    crowd: Tensor,
    im_info: Tensor,
    *,
    rpn_batch_size_per_im: int = 256,
    rpn_straddle_thresh: float,
    rpn_positive_overlap: float = 0.7,
    rpn_negative_overlap: float = 0.3,
    rpn_fg_fraction: float = 0.25,
    use_random: bool = True,
) -> tuple[Ragged, Ragged, Ragged, Ragged, Ragged]:
    """A sample of anchors to regress and to score, numbered through the batch, with targets."""
    device, anchors, margin = anchors.device, anchors.detach().cpu(), rpn_straddle_thresh
    thresholds = rpn_positive_overlap, rpn_negative_overlap
    sampling = rpn_batch_size_per_im, rpn_fg_fraction, use_random
    images = []
    for index, truth in enumerate(_truths(boxes, crowd, None, im_info)):
        within = (anchors[:, :2] >= -margin) & (anchors[:, 2:] < truth.size.flip(0) + margin)
        inside = (within.all(1) | (margin < 0)).nonzero()[:, 0]
        numbers = inside + index * len(anchors)
        images.append(_assign_anchors(anchors[inside], numbers, truth, thresholds, *sampling))
    located, scored, labels, deltas, weights = (_joined(each, device) for each in zip(*images))
    return located, scored, labels, deltas, weights


def _retinanet_targets_shape(anchors: VarSpec, boxes: VarSpec) -> tuple[VarSpec, ...]:
    return *_anchor_targets_shape(anchors, boxes), VarSpec((-1, 1), VarType.INT32, 1)


def _retinanet_targets_declared(
    anchors: VarSpec, boxes: VarSpec, classes: VarSpec
) -> tuple[VarSpec, ...]:
    specs = _retinanet_targets_shape(anchors, boxes)
    return tuple(spec.with_shape(classes.shape[0], *spec.shape[1:]) for spec in specs)


@operator(
    "Anchor, GtBoxes, GtLabels, IsCrowd, ImInfo "
    "-> LocationIndex, ScoreIndex, TargetLabel, TargetBBox, BBoxInsideWeight, ForegroundNumber",
    infer=_retinanet_targets_shape,
    declares=without_lod(_retinanet_targets_declared),
    no_grad=True,
)
def retinanet_target_assign(
    anchors: Tensor,
    boxes: Ragged,
    classes: Tensor,
    crowd: Tensor,
    im_info: Tensor,
    *,
    positive_overlap: float = 0.5,
    negative_overlap: float = 0.4,
) -> tuple[Ragged, Ragged, Ragged, Ragged, Ragged, Ragged]:
    """`rpn_target_assign` with classes and all anchors, and each image's positives plus one."""
    device, anchors = anchors.device, anchors.detach().cpu()
    numbers, thresholds = torch.arange(len(anchors)), (positive_overlap, negative_overlap)
    images = [
        _assign_anchors(anchors, numbers + index * len(anchors), truth, thresholds)
        for index, truth in enumerate(_truths(boxes, crowd, classes, im_info))
    ]
    located, scored, labels, deltas, weights = (_joined(each, device) for each in zip(*images))
    counts = torch.tensor(located.sequences.lengths + 1, dtype=torch.int32).view(-1, 1, 1)
    return located, scored, labels, deltas, weights, _joined(counts.unbind(), device)


def _proposal_labels_shape(
    regions: VarSpec, *, class_nums: int, bbox_reg_weights: Sequence[float]
) -> tuple[VarSpec, ...]:
    require_shape("RpnRois", regions.shape, [-1, 4])
    require(class_nums > 0, f"class_nums must be positive, not {class_nums}")
    require(len(bbox_reg_weights) == 4, "bbox_reg_weights must be four numbers")
    wide = VarSpec((-1, 4 * class_nums), floats(regions).dtype, 1)
    return wide.with_shape(-1, 4), VarSpec((-1, 1), VarType.INT32, 1), wide, wide, wide


@operator(
    "RpnRois, GtClasses, IsCrowd, GtBoxes, ImInfo "
    "-> Rois, LabelsInt32, BboxTargets, BboxInsideWeights, BboxOutsideWeights",
    infer=_proposal_labels_shape,
    declares=without_lod(_proposal_labels_shape),
    no_grad=True,
    tags={Tag.RANDOM},
)
def generate_proposal_labels(
    regions: Ragged,
    classes: Tensor,
    crowd: Tensor,
    objects: Ragged,
    im_info: Tensor,
    *,
    batch_size_per_im: int,
    fg_fraction: float,
    fg_thresh: float,
    bg_thresh_hi: float,
    bg_thresh_lo: float,
    bbox_reg_weights: Sequence[float],
    class_nums: int,
    use_random: bool = True,
    is_cascade_rcnn: bool = False,
    is_cls_agnostic: bool = False,
) -> tuple[Ragged, Ragged, Ragged, Ragged, Ragged]:
    """A sample of each image's objects and regions, foreground first, with classes and deltas.

    In a cascade the regions begin with the objects already, and all that have an area are used.
    """
    level, device = regions.sequences, regions.rows.device
    require(level.count == objects.sequences.count, "RpnRois and GtBoxes differ in their images")
    proposals = regions.rows.detach().cpu().split(level.lengths.tolist())
    images = []
    for proposed, truth in zip(proposals, _truths(objects, crowd, classes, im_info)):
        count = len(truth.boxes)
        if is_cascade_rcnn:
            boxes = torch.cat([proposed[:count], proposed[count:] / truth.scale])
        else:
            boxes = torch.cat([truth.boxes, proposed / truth.scale]) if len(proposed) else proposed
        overlaps, best = _overlaps(truth.boxes, boxes)
        best[:count].masked_fill_(truth.crowd[: len(best)], -1)
        if is_cascade_rcnn:
            best.masked_fill_((boxes[:, 2:] - boxes[:, :2] + 1 <= 0).any(1), torch.nan)
        positive = (best >= max(fg_thresh, 0)) & bool(count)
        negative = ~positive & (best >= bg_thresh_lo) & (best < bg_thresh_hi)
        room = None if is_cascade_rcnn else _share(batch_size_per_im, fg_fraction)
        foreground = _sample(positive, room, use_random)
        room = None if is_cascade_rcnn else max(batch_size_per_im - len(foreground), 0)
        background = _sample(negative, room, use_random)
        matches = _first_set(best[foreground] - overlaps[:, foreground] < _TIE)
        boxes = boxes[torch.cat([foreground, background])]
        labels, deltas = truth.classes.new_zeros(len(boxes), 1), torch.zeros_like(boxes)
        labels[: len(matches), 0] = truth.classes[matches]
        deltas[: len(matches)] = encode_deltas(boxes[: len(matches)], truth.boxes[matches])
        images.append((boxes * truth.scale, labels, deltas / deltas.new_tensor(bbox_reg_weights)))
    sampled, labeled, shifts = (_joined(each, device) for each in zip(*images))
    columns = labeled.rows.clamp(0, 1 if is_cls_agnostic else None)
    check_range("class", columns, class_nums)
    own = ((columns == torch.arange(class_nums, device=device)) & (columns > 0))[..., None]
    targets = Ragged(shifts.rows[:, None].where(own, 0).flatten(1), sampled.lod)
    weights = Ragged(own.expand(-1, -1, 4).flatten(1).to(shifts.rows.dtype), sampled.lod)
    return sampled, labeled, targets, weights, weights
