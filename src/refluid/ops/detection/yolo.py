"""YOLOv3's boxes and loss.

For each anchor and cell, the channels are x, y, width, height, objectness and the classes.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid import kernels
from refluid.core.checks import check_shape
from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import product, require_shape
from refluid.errors import require
from refluid.ir import Level, VarSpec
from refluid.ops.detection.geometry import corners, overlaps
from refluid.ops.detection.priors import cells
from refluid.ops.detection.ranking import on_host

_OBJECTNESS, _CLASSES = 4, 5


def _check_head(x: VarSpec, anchors: Sequence[int], used: int, class_num: int) -> None:
    require(anchors and len(anchors) % 2 == 0, "anchors must be pairs of a width and a height")
    require(class_num > 0, f"class_num must be positive, not {class_num}")
    require_shape("X", floats(x).shape, [-1, used * (_CLASSES + class_num), -1, -1])


def _by_anchor(x: Tensor, anchors: int, class_num: int) -> Tensor:
    check_shape("X", x, len(x), anchors * (_CLASSES + class_num), *x.shape[-2:])
    return x.unflatten(1, (anchors, _CLASSES + class_num))


def _predicted(head: Tensor, anchors: Tensor, scale_x_y: float) -> tuple[Tensor, Tensor]:
    """Centres and sizes, as fractions of the grid's height. `anchors` is in those units too."""
    rows, columns = head.shape[-2:]
    within = head[:, :, :2].sigmoid() * scale_x_y - (scale_x_y - 1) / 2
    centres = (cells(rows, columns, head) + within) / rows
    return centres, head[:, :, 2:4].exp() * anchors[:, :, None, None]


def _boxes_and_scores(
    x: VarSpec, image_sizes: VarSpec, *, class_num: int, anchors: Sequence[int]
) -> tuple[VarSpec, VarSpec]:
    _check_head(x, anchors, len(anchors) // 2, class_num)
    require_shape("ImgSize", image_sizes.shape, [x.shape[0], 2])
    count = product([len(anchors) // 2, *x.shape[2:]])
    return x.with_shape(x.shape[0], count, 4), x.with_shape(x.shape[0], count, class_num)


@operator("X, ImgSize -> Boxes, Scores", infer=_boxes_and_scores, no_grad=True)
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
) -> tuple[Tensor, Tensor]:
    """Each prediction's box in pixels and its class scores, or zeros below `conf_thresh`."""
    check_shape("ImgSize", image_sizes, len(x), 2)
    head = _by_anchor(x, len(anchors) // 2, class_num)
    shapes = x.new_tensor(anchors).view(-1, 2) / (downsample_ratio * x.shape[2])
    extent = image_sizes.flip(1).to(x.dtype)[:, None, :, None, None]
    centres, sizes = _predicted(head, shapes, scale_x_y)
    boxes = corners(centres * extent, sizes * extent, 2)
    if clip_bbox:
        boxes[:, :, :2].clamp_min_(0)
        boxes[:, :, 2:].clamp_max_(extent - 1)
    confidence = head[:, :, _OBJECTNESS, None].sigmoid()
    doubted = confidence < conf_thresh
    scores = head[:, :, _CLASSES:].sigmoid().mul_(confidence.masked_fill_(doubted, 0))
    boxes.masked_fill_(doubted, 0)
    return boxes.movedim(2, -1).flatten(1, 3), scores.movedim(2, -1).flatten(1, 3)


def _a_loss_an_image(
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
    infer=_a_loss_an_image,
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

    A true box is the task of one prediction: its best-fitting anchor's, in the cell of its centre.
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
    real = (boxes[..., 2:] >= 1e-6).all(-1)
    guesses = corners(*_predicted(head, shapes[mask], scale_x_y), 2)
    excused = _best_overlaps(guesses, boxes, real) > ignore_thresh

    image, place = real.nonzero().unbind(1)
    own, slot = (_best_anchors(boxes[image, place, 2:], shapes)[:, None] == mask).max(1)
    image, place, slot = image[own], place[own], slot[own]
    truth = boxes[image, place]
    weight = torch.ones_like(truth[:, 0]) if scores is None else scores[image, place]
    cell = _cells_of(truth[:, :2], size)
    task = ((image * len(mask) + slot) * size + cell[:, 1]) * size + cell[:, 0]
    objectness, answers = _read(x, task, class_num)
    # Where boxes share a prediction all add to the loss, but Fluid trains it only on the last.
    last = _is_last(task, len(objectness))
    answers = answers.where(last[:, None], answers.detach())

    misses = _box_losses(answers, truth, cell, size, shapes[mask[slot]])
    misses = misses + _class_losses(answers[:, _CLASSES:], labels[image, place], use_label_smooth)
    presence = _objectness_losses(objectness, excused.flatten(), task[last], weight[last])
    return presence.view(excused.shape).sum(1).index_add(0, image, misses * weight)


def _best_overlaps(guesses: Tensor, boxes: Tensor, real: Tensor) -> Tensor:
    """[images, predictions]: each one's greatest overlap with a true box of its image."""
    level, truth = Level.from_lengths(on_host(real.sum(1))), boxes[real].t()
    planes = guesses.movedim(2, 0).flatten(2).index_select(1, real.nonzero()[:, 0])
    shared = overlaps(planes, corners(truth[:2], truth[2:], 0)[:, :, None])
    return kernels.segment_pool(shared, level, "MAX")


def _best_anchors(sizes: Tensor, shapes: Tensor) -> Tensor:
    shared = torch.minimum(sizes[:, None], shapes).prod(-1)
    return (shared / (shapes.prod(-1) + sizes.prod(-1, keepdim=True) - shared)).argmax(1)


def _cells_of(centres: Tensor, size: int) -> Tensor:
    cell = (centres * size).long()
    require(
        ((cell >= 0) & (centres <= 1)).all(),
        "a box of GTBox has its centre outside the image: x and y are fractions from 0 to 1",
    )
    return cell.clamp_max_(size - 1)


def _read(x: Tensor, task: Tensor, class_num: int) -> tuple[Tensor, Tensor]:
    """Every prediction's objectness, and all the channels of those in `task`.

    They are read at once, so that only one gradient as large as `x` is made.
    """
    area, channels = x.shape[2] * x.shape[3], _CLASSES + class_num
    starts = torch.arange(0, x.numel(), channels * area, device=x.device)
    firsts = (starts[:, None] + torch.arange(area, device=x.device)).flatten()
    chosen = firsts[task, None] + torch.arange(channels, device=x.device) * area
    values = x.flatten().gather(0, torch.cat([firsts + _OBJECTNESS * area, chosen.flatten()]))
    objectness, answers = values.split([len(firsts), chosen.numel()])
    return objectness, answers.view(chosen.shape)


def _is_last(task: Tensor, predictions: int) -> Tensor:
    turns = torch.arange(len(task), device=task.device)
    return task.new_zeros(predictions).scatter_reduce_(0, task, turns, "amax")[task] == turns


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def _box_losses(answers: Tensor, truth: Tensor, cell: Tensor, size: int, anchor: Tensor) -> Tensor:
    """Small boxes weigh up to twice as much as large ones."""
    error = answers[:, 2:4] - (truth[:, 2:] / anchor).log()
    losses = _cross_entropy(answers[:, :2], truth[:, :2] * size - cell)
    return (losses + error.where(error > 0, -error)).sum(1) * (2 - truth[:, 2:].prod(1))


def _class_losses(logits: Tensor, labels: Tensor, smooth: bool) -> Tensor:
    classes = logits.shape[1]
    doubt = min(1 / classes, 1 / 40) if smooth else 0.0
    right = labels[:, None] == torch.arange(classes, device=labels.device)
    return _cross_entropy(logits, torch.full_like(logits, doubt).masked_fill(right, 1 - doubt)).sum(
        1
    )


def _objectness_losses(logits: Tensor, excused: Tensor, task: Tensor, weight: Tensor) -> Tensor:
    """Predictions with a task should be sure, and the others should not, unless excused."""
    present = weight > 1e-5
    targets, weights = torch.zeros_like(logits), (~excused).to(logits.dtype)
    targets[task] = present.to(logits.dtype)
    weights[task] = weight.where(present, weight > -0.5)
    return _cross_entropy(logits, targets) * weights
