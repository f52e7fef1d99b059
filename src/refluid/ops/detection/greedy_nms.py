"""Non-maximum suppression within each sequence of boxes."""

import math

import torch
from torch import Tensor

from refluid.core.checks import check_shape
from refluid.core.primitive import operator
from refluid.core.transfers import level_array
from refluid.ir import Level, VarSpec, VarType


def box_planes(boxes: Tensor, level: Level, normalized: bool) -> tuple[Tensor, Tensor, float]:
    """The corners and areas as five rows, room for each box's worst overlap, and a pixel's side."""
    check_shape("boxes", boxes, level.total, 4)
    corners, extra = boxes.detach().t(), 0.0 if normalized else 1.0
    sides = corners[2:] - corners[:2]
    areas = (sides + extra).prod(0, keepdim=True).masked_fill((sides < 0).any(0), 0)
    planes = torch.cat([corners, areas]).contiguous()
    return planes, planes.new_full((level.total,), -math.inf), extra


@operator(
    "Boxes -> Kept",
    infer=lambda *, level: VarSpec((level.total,), VarType.BOOL),
    no_grad=True,
    internal=True,
)
def nms(
    boxes: Tensor, *, level: Level, threshold: float, decay: float = 1.0, normalized: bool = True
) -> Tensor:
    """Flags for the boxes that overlap no earlier kept box by more than `threshold`.

    Each kept box multiplies a threshold above 0.5 by a `decay` below 1. Boxes that are not
    `normalized` count pixels, and include their last row and column.
    """
    planes, worst, extra = box_planes(boxes, level, normalized)
    kept = torch.zeros_like(worst, dtype=torch.bool)
    limits = worst.new_full((level.count,), threshold)
    sequences = level_array(level, "segment_ids", worst.device)
    waiting = torch.arange(level.total, device=worst.device)
    # Each iteration keeps the next box of every sequence, and drops those that it suppresses.
    while len(waiting):
        running, counts = sequences[waiting].unique_consecutive(return_counts=True)
        leaders = waiting[counts.cumsum(0) - counts]
        kept[leaders] = True
        if decay < 1:
            limits[running] = (limits * decay).where(limits > 0.5, limits)[running]
        overlap = plane_iou(planes[:, leaders.repeat_interleave(counts)], planes[:, waiting], extra)
        worst[waiting] = torch.maximum(worst[waiting], overlap)
        waiting = waiting[~kept[waiting] & (worst[waiting] <= limits[sequences[waiting]])]
    return kept


def plane_iou(first: Tensor, second: Tensor, extra: float) -> Tensor:
    """Intersection over union of boxes as `box_planes` gives them. The other axes broadcast."""
    sides = torch.minimum(first[2:4], second[2:4]) - torch.maximum(first[:2], second[:2]) + extra
    shared = sides.prod(0)
    apart = ((second[:2] > first[2:4]) | (second[2:4] < first[:2])).any(0)
    return (shared / (first[4] + second[4] - shared)).masked_fill(apart, 0)
