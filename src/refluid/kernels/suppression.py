"""Non-maximum suppression within each sequence of boxes."""

import math

import torch
from torch import Tensor

from refluid.core.checks import check_shape
from refluid.core.dispatch import supports_kernel
from refluid.core.transfers import to_device
from refluid.ir import Level
from refluid.kernels.launch import Routine, address, launch_sequences

_SURVIVORS = Routine("suppression.nms")


def nms(
    boxes: Tensor, level: Level, threshold: float, decay: float = 1.0, normalized: bool = True
) -> Tensor:
    """Flags for the boxes that overlap no earlier survivor by more than `threshold`.

    Each survivor multiplies a threshold above 0.5 by a `decay` below 1. Boxes that are not
    `normalized` count pixels, and include their last row and column.
    """
    check_shape("boxes", boxes, level.total, 4)
    corners, extra = boxes.detach().t(), 0.0 if normalized else 1.0
    sides = corners[2:] - corners[:2]
    areas = (sides + extra).prod(0, keepdim=True).masked_fill((sides < 0).any(0), 0)
    planes = torch.cat([corners, areas]).contiguous()
    # Each box's greatest overlap with a survivor so far.
    worst = planes.new_full((level.total,), -math.inf)
    if not (level.total and supports_kernel(planes)):
        return _plain_nms(planes, worst, level, threshold, decay, extra)
    kept = torch.zeros_like(worst, dtype=torch.int64)
    arguments = address(planes), level.total, threshold, decay, extra, address(worst), address(kept)
    launch_sequences(_SURVIVORS, level, 8 * level.longest, 0, *arguments)
    return kept.bool()


def _plain_nms(
    planes: Tensor, worst: Tensor, level: Level, threshold: float, decay: float, extra: float
) -> Tensor:
    """Each round finds the next survivor of every sequence, and drops the boxes up to it."""
    kept = torch.zeros_like(worst, dtype=torch.bool)
    limits = worst.new_full((level.count,), threshold)
    sequences = to_device(level.segment_ids, worst.device)
    waiting = torch.arange(level.total, device=worst.device)
    while len(waiting):
        running, counts = sequences[waiting].unique_consecutive(return_counts=True)
        leaders = waiting[counts.cumsum(0) - counts]
        kept[leaders] = True
        if decay < 1:
            limits[running] = (limits * decay).where(limits > 0.5, limits)[running]
        overlap = _overlaps(planes[:, leaders.repeat_interleave(counts)], planes[:, waiting], extra)
        worst[waiting] = torch.maximum(worst[waiting], overlap)
        waiting = waiting[~kept[waiting] & (worst[waiting] <= limits[sequences[waiting]])]
    return kept


def _overlaps(first: Tensor, second: Tensor, extra: float) -> Tensor:
    sides = torch.minimum(first[2:4], second[2:4]) - torch.maximum(first[:2], second[:2]) + extra
    shared = sides.prod(0)
    apart = ((second[:2] > first[2:4]) | (second[2:4] < first[:2])).any(0)
    return (shared / (first[4] + second[4] - shared)).masked_fill(apart, 0)
