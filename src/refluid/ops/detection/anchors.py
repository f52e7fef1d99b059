"""Anchors, and boxes relative to them. A box counts pixels, with its last row and column."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from refluid.core.checks import check_shape
from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.detection.boxes import box_iou, to_corners
from refluid.ops.sequence.rows import take


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """[len(first), len(second)], from two matrices of boxes."""
    return box_iou(first.t()[:, :, None], second.t().contiguous()[:, None], normalized=False)


def _centers_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    sizes = boxes[..., 2:] - boxes[..., :2] + 1
    return boxes[..., :2] + sizes / 2, sizes


def encode_deltas(anchors: Tensor, boxes: Tensor) -> Tensor:
    """The shift, in units of the anchor's size, and the log scale that take each to its box."""
    (origins, units), (centers, sizes) = _centers_and_sizes(anchors), _centers_and_sizes(boxes)
    return torch.cat([(centers - origins) / units, (sizes / units).log()], -1)


def decode_deltas(anchors: Tensor, deltas: Tensor, max_log_scale: float = math.inf) -> Tensor:
    """The inverse of `encode_deltas`."""
    origins, units = _centers_and_sizes(anchors)
    sizes = deltas[..., 2:].clamp_max(max_log_scale).exp() * units
    boxes = to_corners(deltas[..., :2] * units + origins, sizes, -1)
    boxes[..., 2:] -= 1
    return boxes


def clip_boxes(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Boxes cut to images whose (height, width) is the last axis of `sizes`."""
    return boxes.minimum(sizes.flip(-1).tile(2) - 1).clamp_min(0)


def image_rows(im_info: Tensor, count: int) -> Tensor:
    """The height, width and scale of each of `count` images."""
    require_shape("ImInfo", im_info.shape, [-1, 3])
    require(len(im_info) >= count, f"ImInfo has {len(im_info)} rows for {count} images")
    return im_info[:count].detach()


def unscaled_sizes(im_info: Tensor) -> Tensor:
    """The height and width that each image had before it was resized."""
    return (im_info[:, :2] / im_info[:, 2:] + 0.5).floor()


def _anchor_generator_shape(
    x: VarSpec,
    *,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float],
) -> tuple[VarSpec, VarSpec]:
    require_shape("Input", x.shape, [-1] * 4)
    require(min(anchor_sizes, default=0) > 0, "anchor_sizes must be positive numbers")
    require(min(aspect_ratios, default=0) > 0, "aspect_ratios must be positive numbers")
    require(len(variances) == 4 and min(variances) > 0, "variances must be four positive numbers")
    require(len(stride) == 2 and min(stride) > 0, "stride must be two positive numbers")
    spec = floats(x).with_shape(*x.shape[2:], len(anchor_sizes) * len(aspect_ratios), 4)
    return spec, spec


@operator("Input -> Anchors, Variances", infer=_anchor_generator_shape, no_grad=True)
def anchor_generator(
    x: Tensor,
    *,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """A box of each aspect ratio and size around each cell of a feature map."""
    steps, ratios = x.new_tensor(stride), x.new_tensor(aspect_ratios)
    widths = ((steps.prod() / ratios).sqrt() + 0.5).floor()
    bases = torch.stack([widths, (widths * ratios + 0.5).floor()], 1)
    sizes = (x.new_tensor(anchor_sizes)[:, None] / steps * bases[:, None]).flatten(0, 1)
    rows, columns = (torch.arange(size, dtype=x.dtype, device=x.device) for size in x.shape[2:])
    cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
    centers = cells * steps + offset * (steps - 1)
    anchors = to_corners(centers[:, :, None], sizes - 1, -1)
    return anchors, x.new_tensor(variances).expand_as(anchors).contiguous()


@operator("Input, ImInfo -> Output", infer=floats, lod_from="Input", no_grad=True)
def box_clip(boxes: Ragged, im_info: Tensor) -> Tensor:
    """Cut each sequence of boxes to the size that its image had before it was resized."""
    images, rows = boxes.sequences, boxes.rows
    require(rows.ndim > 1 and rows.shape[-1] == 4, "the last axis of Input must be four corners")
    sizes = take(unscaled_sizes(image_rows(im_info, images.count)), images.segment_ids)
    return clip_boxes(rows, sizes.to(rows.dtype).view(len(rows), *[1] * (rows.ndim - 2), 2))


def _box_decoder_and_assign_shape(
    priors: VarSpec, variances: VarSpec, deltas: VarSpec, scores: VarSpec
) -> tuple[VarSpec, VarSpec]:
    require_shape("PriorBox", priors.shape, [-1, 4])
    require_shape("PriorBoxVar", variances.shape, [4])
    require_shape("TargetBox", deltas.shape, [-1, -1])
    require_shape("BoxScore", scores.shape, [-1, -1])
    return floats(deltas), floats(priors)


@operator(
    "PriorBox, PriorBoxVar, TargetBox, BoxScore -> DecodeBox, OutputAssignBox",
    infer=_box_decoder_and_assign_shape,
    lod_from={"DecodeBox": "TargetBox", "OutputAssignBox": "PriorBox"},
    no_grad=True,
)
def box_decoder_and_assign(
    priors: Tensor, variances: Tensor, deltas: Tensor, scores: Tensor, *, box_clip: float = 4.135
) -> tuple[Tensor, Tensor]:
    """Each prior's box for each class, and that of its best class other than the background."""
    count, classes = scores.shape
    check_shape("PriorBox", priors, count, 4)
    check_shape("TargetBox", deltas, count, 4 * classes)
    boxes = decode_deltas(priors[:, None], deltas.reshape(count, classes, 4) * variances, box_clip)
    # The prior stands in for the background, and wins where no class scores above -1.
    best = torch.cat([scores.new_full((count, 1), -1), scores[:, 1:]], 1).argmax(1)
    choices = torch.cat([priors[:, None], boxes[:, 1:]], 1)
    return boxes.flatten(1), choices.take_along_dim(best[:, None, None], 1)[:, 0]
