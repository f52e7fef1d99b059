"""RetinaNet's loss and its detections."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.checks import check_shape, check_size
from refluid.core.dtypes import floats, ints
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape, without_lod
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import LoD, VarSpec
from refluid.ops.detection.anchors import clip_boxes, decode_deltas, image_rows, unscaled_sizes
from refluid.ops.detection.greedy_nms import nms
from refluid.ops.detection.nms import Candidates
from refluid.ops.detection.top_k import argsort_by_group, group_level, top_k_candidates
from refluid.ops.sequence.rows import take


def _focal_loss_shape(x: VarSpec, label: VarSpec, positives: VarSpec) -> VarSpec:
    require_shape("X", x.shape, [-1, -1])
    require_shape("Label", ints(label).shape, [x.shape[0], 1])
    require_shape("FgNum", ints(positives).shape, [-1])
    return floats(x)


@operator(
    "X, Label, FgNum -> Out", infer=_focal_loss_shape, lod_from="X", no_grad=["Label", "FgNum"]
)
def sigmoid_focal_loss(
    x: Tensor, label: Tensor, positives: Tensor, *, gamma: float = 2.0, alpha: float = 0.25
) -> Tensor:
    """A logistic loss that discounts easy cases. Column c is class c + 1, and -1 is ignored."""
    check_shape("Label", label, len(x), 1)
    check_size("FgNum", positives[:1], 1)
    own = label == torch.arange(1, x.shape[1] + 1, device=x.device)
    margins = x.where(own, -x)
    weights = torch.where(own, x.new_tensor(alpha), (label != -1) * x.new_tensor(1 - alpha))
    discounts = (gamma * F.logsigmoid(-margins)).exp()
    return discounts * F.logsigmoid(margins) * (weights / -positives[:1].clamp_min(1))


def _detection_output_shape(
    deltas: list[VarSpec], scores: list[VarSpec], anchors: list[VarSpec]
) -> VarSpec:
    require(
        len(deltas) == len(scores) == len(anchors), "each level needs BBoxes, Scores and Anchors"
    )
    return VarSpec((-1, 6), floats(scores[0]).dtype, 1)


def _detection_output_declared(
    deltas: list[VarSpec], scores: list[VarSpec], anchors: list[VarSpec]
) -> VarSpec:
    return _detection_output_shape(deltas, scores, anchors).with_shape(deltas[0].shape[1], 6)


@operator(
    "BBoxes, Scores, Anchors, ImInfo -> Out",
    infer=_detection_output_shape,
    declares=without_lod(_detection_output_declared),
    sized_by=["Scores"],
    no_grad=True,
)
def retinanet_detection_output(
    deltas: list[Tensor],
    scores: list[Tensor],
    anchors: list[Tensor],
    im_info: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float,
    nms_eta: float,
    keep_top_k: int,
) -> Ragged:
    """Each image's detections by falling score, in the pixels that it had before it was resized."""
    require_shape("Scores", scores[0].shape, [-1] * 3)
    images, _, classes = scores[0].shape
    levels, decoded = [], []
    for level, (shifts, chances, priors) in enumerate(zip(deltas, scores, anchors), 1):
        count = len(priors)
        check_shape("Anchors", priors, count, 4)
        check_shape("BBoxes", shifts, images, count, 4)
        check_shape("Scores", chances, images, count, classes)
        values = chances.flatten(1).numpy(force=True)
        # The coarsest level has no threshold, so that every image has candidates.
        eligible = values > (score_threshold if level < len(scores) else 0)
        flat = top_k_candidates(values, eligible, nms_top_k)
        flat = flat[argsort_by_group(flat // (count * classes), values.ravel()[flat], nms_top_k)]
        row, label = np.divmod(flat, classes)
        levels.append((row // count, label, values.ravel()[flat]))
        decoded.append(decode_deltas(take(priors, row % count), take(shifts.flatten(0, 1), row)))
    image, label, score = map(np.concatenate, zip(*levels))
    boxes = torch.cat(decoded)
    info = take(image_rows(im_info, images).to(boxes.dtype), image)
    boxes = clip_boxes(boxes / info[:, 2:], unscaled_sizes(info))

    found = Candidates(image, label, np.arange(len(image)), score)
    found = found.at(argsort_by_group(image * classes + label, score))
    groups, ordered = group_level(image * classes + label, 0), take(boxes, found.box).cpu()
    kept = nms(ordered, level=groups, threshold=nms_threshold, decay=nms_eta, normalized=False)
    found = found.at(kept.numpy())
    found = found.at(argsort_by_group(found.image, found.score, keep_top_k))
    labels_and_scores = boxes.new_tensor(np.stack([found.label + 1, found.score], 1))
    rows = torch.cat([labels_and_scores, take(boxes, found.box)], 1)
    return Ragged(rows, LoD([group_level(found.image, images)]))
