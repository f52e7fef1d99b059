"""The single-shot detector of `paddle.v2`. A prior is four corners and then four variances."""

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.checks import check_indices
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.core.values import Ragged
from refluid.ir import VarSpec
from refluid.ops.detection.boxes import iou_similarity
from refluid.ops.detection.matching import bipartite_match, mine_hard_examples
from refluid.ops.sequence.rows import require_same_count
from refluid.ops.sequence.segments import segment_pool


def _multibox_loss_shape(offsets: VarSpec, scores: VarSpec, _: VarSpec, truth: VarSpec) -> VarSpec:
    require_shape("Offsets", offsets.shape, (*scores.shape[:2], 4))
    require_shape("Label", truth.shape, (-1, 6))
    return offsets.with_shape(offsets.shape[0], 1)


@operator(
    "Offsets, Scores, Priors, Label -> Out", infer=_multibox_loss_shape, no_grad=["Priors", "Label"]
)
def v2_multibox_loss(
    offsets: Tensor,
    scores: Tensor,
    priors: Tensor,
    truth: Ragged,
    *,
    overlap_threshold: float = 0.5,
    neg_pos_ratio: float = 3.0,
    neg_overlap: float = 0.5,
    background_id: int = 0,
) -> Tensor:
    """The batch's loss per matched prior, on every image's row. The rows share its gradient.

    A row of Label is a class, four corners and whether the object is difficult.
    """
    images, (boxes, variances) = truth.sequences, priors.reshape(-1, 8).chunk(2, 1)
    require_same_count("images", len(offsets), "sequences in Label", images.count)
    require_same_count("priors", len(boxes), "predictions an image", offsets.shape[1])
    classes, true_boxes = truth.rows[:, 0].long(), truth.rows[:, 1:5]
    check_indices("class", classes, scores.shape[2])
    overlaps = iou_similarity(true_boxes, boxes)
    matches, _ = bipartite_match(
        Ragged(overlaps, truth.lod), match_type="per_prediction", dist_threshold=overlap_threshold
    )
    confidence = scores.detach().softmax(2)
    confidence[..., background_id] = 0
    negatives, _ = mine_hard_examples(
        confidence.amax(2),
        None,
        matches,
        segment_pool(overlaps, images, "MAX"),
        neg_pos_ratio=int(neg_pos_ratio),
        neg_dist_threshold=neg_overlap,
    )
    image, prior = (matches >= 0).nonzero().unbind(1)
    rows = image.new_tensor(images.offsets)[image] + matches[image, prior]
    targets = _encode_boxes(true_boxes[rows], boxes[prior]) / variances[prior]
    background = scores[negatives.sequences.segment_ids, negatives.rows.view(-1).long()]
    loss = (
        F.smooth_l1_loss(offsets[image, prior], targets, reduction="sum")
        + F.cross_entropy(scores[image, prior], classes[rows], reduction="sum")
        - background.log_softmax(1)[:, background_id].sum()
    ) / max(len(rows), 1)
    return (loss.detach() + (loss - loss.detach()) / max(images.count, 1)).expand(images.count, 1)


def _encode_boxes(boxes: Tensor, priors: Tensor) -> Tensor:
    sides = priors[:, 2:] - priors[:, :2]
    shift = (boxes[:, :2] + boxes[:, 2:] - priors[:, :2] - priors[:, 2:]) / 2
    return torch.cat([shift / sides, ((boxes[:, 2:] - boxes[:, :2]) / sides).log()], 1)


@operator("X -> Out", infer=lambda x: x.with_shape(-1, 7), no_grad=True)
def v2_detections(found: Ragged) -> Tensor:
    """Each row of `multiclass_nms` after its image's number, with its box cut to the image."""
    if found.rows.shape[1] != 6:
        return found.rows.new_empty(0, 7)
    images = found.rows.new_tensor(found.sequences.segment_ids[:, None])
    return torch.cat([images, found.rows[:, :2], found.rows[:, 2:].clamp(0, 1)], 1)
