"""YOLOv3's boxes and loss.

For each anchor and cell, the channels are x, y, width, height, objectness and the classes.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.checks import check_shape
from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import product, require_shape
from refluid.errors import require
from refluid.ir import Level, VarSpec
from refluid.ops.detection.boxes import box_iou, to_corners
from refluid.ops.detection.priors import grid_coordinates
from refluid.ops.sequence.segments import segment_pool

_OBJECTNESS, _CLASSES = 4, 5


def _check_head(
    x: VarSpec, anchors: Sequence[int], used: int, class_num: int, extra: int = 0
) -> None:
    require(anchors and len(anchors) % 2 == 0, "anchors must be pairs of a width and a height")
    require(class_num > 0, f"class_num must be positive, not {class_num}")
    require_shape("X", floats(x).shape, [-1, used * (_CLASSES + class_num + extra), -1, -1])


def _by_anchor(x: Tensor, anchors: int, class_num: int) -> Tensor:
    check_shape("X", x, len(x), anchors * (_CLASSES + class_num), *x.shape[-2:])
    return x.unflatten(1, (anchors, _CLASSES + class_num))


def _decode_boxes(head: Tensor, anchors: Tensor, scale_x_y: float) -> tuple[Tensor, Tensor]:
    """Centres and sizes, as fractions of the grid's height. `anchors` is in those units too."""
    rows, columns = head.shape[-2:]
    within = head[:, :, :2].sigmoid() * scale_x_y - (scale_x_y - 1) / 2
    centers = (grid_coordinates(rows, columns, head) + within) / rows
    return centers, head[:, :, 2:4].exp() * anchors[:, :, None, None]


def _yolo_box_shape(
    x: VarSpec, image_sizes: VarSpec, *, class_num: int, anchors: Sequence[int], iou_aware: bool
) -> tuple[VarSpec, VarSpec]:
    _check_head(x, anchors, len(anchors) // 2, class_num, iou_aware)
    require_shape("ImgSize", image_sizes.shape, [x.shape[0], 2])
    count = product([len(anchors) // 2, *x.shape[2:]])
    return x.with_shape(x.shape[0], count, 4), x.with_shape(x.shape[0], count, class_num)


@operator("X, ImgSize -> Boxes, Scores", infer=_yolo_box_shape, no_grad=True)
def yolo_box(
    x: Tensor,
    image_sizes: Tensor,
    *,
    class_num: int,
    anchors: Sequence[int] = (),
    downsample_ratio: int = 32,
    conf_thresh: float = 0.01,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
    square_grid: bool = True,
) -> tuple[Tensor, Tensor]:
    """Each prediction's box in pixels and its class scores, or zeros below `conf_thresh`.

    With `iou_aware`, a channel for each anchor comes first, and is mixed into the confidence.
    A `square_grid` is taken to be as wide as it is high.
    """
    overlaps, x = x.tensor_split([len(anchors) // 2 * iou_aware], 1)
    check_shape("ImgSize", image_sizes, len(x), 2)
    head = _by_anchor(x, len(anchors) // 2, class_num)
    shapes = x.new_tensor(anchors).view(-1, 2) / (downsample_ratio * x.shape[2])
    extent = image_sizes.flip(1).to(x.dtype)[:, None, :, None, None]
    centers, sizes = _decode_boxes(head, shapes, scale_x_y)
    span = extent
    if not square_grid:
        span = extent * x.new_tensor([x.shape[2] / x.shape[3], 1])[:, None, None]
    boxes = to_corners(centers * span, sizes * span, 2)
    if clip_bbox:
        boxes[:, :, :2].clamp_min_(0)
        boxes[:, :, 2:].clamp_max_(extent - 1)
    confidence = head[:, :, _OBJECTNESS, None].sigmoid()
    if iou_aware:
        overlap = overlaps[:, :, None].sigmoid()
        confidence = confidence ** (1 - iou_aware_factor) * overlap**iou_aware_factor
    below_threshold = confidence < conf_thresh
    scores = head[:, :, _CLASSES:].sigmoid().mul_(confidence.masked_fill_(below_threshold, 0))
    boxes.masked_fill_(below_threshold, 0)
    return boxes.movedim(2, -1).flatten(1, 3), scores.movedim(2, -1).flatten(1, 3)


def _yolov3_loss_shape(
    x: VarSpec,
    boxes: VarSpec,
    labels: VarSpec,
    scores: VarSpec | None,
    *,
    class_num: int,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
) -> VarSpec:
    _check_head(x, anchors, len(anchor_mask), class_num)
    require(
        anchor_mask and all(0 <= index < len(anchors) // 2 for index in anchor_mask),
        f"anchor_mask {list(anchor_mask)} must pick from the {len(anchors) // 2} anchors",
    )
    require_shape("X", x.shape, [*x.shape[:3], x.shape[2]])
    require_shape("GTBox", boxes.shape, [-1, -1, 4])
    require_shape("GTLabel", labels.shape, boxes.shape[:2])
    if scores:
        require_shape("GTScore", scores.shape, boxes.shape[:2])
    return x.with_shape(x.shape[0])


@operator(
    "X, GTBox, GTLabel, GTScore -> Loss",
    infer=_yolov3_loss_shape,
    scratch=["ObjectnessMask", "GTMatchMask"],
    no_grad=["GTBox", "GTLabel", "GTScore"],
)
def yolov3_loss(
    x: Tensor,
    boxes: Tensor,
    labels: Tensor,
    scores: Tensor | None,
    *,
    class_num: int,
    anchors: Sequence[int] = (),
    anchor_mask: Sequence[int] = (),
    downsample_ratio: int = 32,
    ignore_thresh: float = 0.7,
    use_label_smooth: bool = True,
    scale_x_y: float = 1.0,
) -> Tensor:
    """Each image's loss at one scale, against boxes (x, y, width, height) in fractions of it.

    A true box is assigned to one prediction: its best-fitting anchor's, in the cell of its centre.
    Boxes with no width or height are padding.
    """
    images, size = len(x), x.shape[2]
    require(x.shape[3] == size, "X must be as wide as it is high")
    check_shape("GTBox", boxes, images, boxes.shape[1], 4)
    check_shape("GTLabel", labels, *boxes.shape[:2])
    check_shape("GTScore", scores, *boxes.shape[:2])
    head = _by_anchor(x.detach(), len(anchor_mask), class_num)
    shapes = x.new_tensor(anchors).view(-1, 2) / (downsample_ratio * size)
    mask = x.new_tensor(anchor_mask, dtype=torch.int64)
    valid = (boxes[..., 2:] >= 1e-6).all(-1)
    predicted = to_corners(*_decode_boxes(head, shapes[mask], scale_x_y), 2)
    ignored = _max_iou(predicted, boxes, valid) > ignore_thresh

    image, box_index = valid.nonzero().unbind(1)
    own, slot = (_best_anchors(boxes[image, box_index, 2:], shapes)[:, None] == mask).max(1)
    image, box_index, slot = image[own], box_index[own], slot[own]
    truth = boxes[image, box_index]
    weight = torch.ones_like(truth[:, 0]) if scores is None else scores[image, box_index]
    cell = _grid_cells(truth[:, :2], size)
    assigned = ((image * len(mask) + slot) * size + cell[:, 1]) * size + cell[:, 0]
    objectness, outputs = _gather_predictions(x, assigned, class_num)
    # Where boxes share a prediction all add to the loss, but Fluid trains it only on the last.
    last = _is_last(assigned, len(objectness))
    outputs = outputs.where(last[:, None], outputs.detach())

    losses = _box_losses(outputs, truth, cell, size, shapes[mask[slot]])
    losses = losses + _class_losses(
        outputs[:, _CLASSES:], labels[image, box_index], use_label_smooth
    )
    objectness_loss = _objectness_losses(
        objectness, ignored.flatten(), assigned[last], weight[last]
    )
    return objectness_loss.view(ignored.shape).sum(1).index_add(0, image, losses * weight)


def _max_iou(predicted: Tensor, boxes: Tensor, valid: Tensor) -> Tensor:
    """[images, predictions]: each one's greatest overlap with a true box of its image."""
    level, truth = Level.from_lengths(valid.sum(1).numpy(force=True)), boxes[valid].t()
    planes = predicted.movedim(2, 0).flatten(2).index_select(1, valid.nonzero()[:, 0])
    shared = box_iou(planes, to_corners(truth[:2], truth[2:], 0)[:, :, None])
    return segment_pool(shared, level, "MAX")


def _best_anchors(sizes: Tensor, shapes: Tensor) -> Tensor:
    shared = torch.minimum(sizes[:, None], shapes).prod(-1)
    return (shared / (shapes.prod(-1) + sizes.prod(-1, keepdim=True) - shared)).argmax(1)


def _grid_cells(centers: Tensor, size: int) -> Tensor:
    cell = (centers * size).long()
    require(
        ((cell >= 0) & (centers <= 1)).all(),
        "a box of GTBox has its centre outside the image: x and y are fractions from 0 to 1",
    )
    return cell.clamp_max_(size - 1)


def _gather_predictions(x: Tensor, assigned: Tensor, class_num: int) -> tuple[Tensor, Tensor]:
    """Every prediction's objectness, and all the channels of those in `assigned`.

    They are read at once, so that only one gradient as large as `x` is made.
    """
    area, channels = x.shape[2] * x.shape[3], _CLASSES + class_num
    starts = torch.arange(0, x.numel(), channels * area, device=x.device)
    firsts = (starts[:, None] + torch.arange(area, device=x.device)).flatten()
    chosen = firsts[assigned, None] + torch.arange(channels, device=x.device) * area
    values = x.flatten().gather(0, torch.cat([firsts + _OBJECTNESS * area, chosen.flatten()]))
    objectness, outputs = values.split([len(firsts), chosen.numel()])
    return objectness, outputs.view(chosen.shape)


def _is_last(assigned: Tensor, predictions: int) -> Tensor:
    order = torch.arange(len(assigned), device=assigned.device)
    return (
        assigned.new_zeros(predictions).scatter_reduce_(0, assigned, order, "amax")[assigned]
        == order
    )


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def _box_losses(outputs: Tensor, truth: Tensor, cell: Tensor, size: int, anchor: Tensor) -> Tensor:
    """Small boxes weigh up to twice as much as large ones."""
    error = outputs[:, 2:4] - (truth[:, 2:] / anchor).log()
    losses = _cross_entropy(outputs[:, :2], truth[:, :2] * size - cell)
    return (losses + error.where(error > 0, -error)).sum(1) * (2 - truth[:, 2:].prod(1))


def _class_losses(logits: Tensor, labels: Tensor, smooth: bool) -> Tensor:
    classes = logits.shape[1]
    smoothing = min(1 / classes, 1 / 40) if smooth else 0.0
    right = labels[:, None] == torch.arange(classes, device=labels.device)
    return _cross_entropy(
        logits, torch.full_like(logits, smoothing).masked_fill(right, 1 - smoothing)
    ).sum(1)


def _objectness_losses(logits: Tensor, ignored: Tensor, assigned: Tensor, weight: Tensor) -> Tensor:
    """The target is 1 for assigned predictions, and 0 for the others that are not ignored."""
    present = weight > 1e-5
    targets, weights = torch.zeros_like(logits), (~ignored).to(logits.dtype)
    targets[assigned] = present.to(logits.dtype)
    weights[assigned] = weight.where(present, weight > -0.5)
    return _cross_entropy(logits, targets) * weights
