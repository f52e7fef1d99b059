"""Non-maximum suppression within each sequence of boxes."""

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import NativeRoutine, address, launch_sequences
from refluid.ir import Level
from refluid.ops.detection.greedy_nms import box_planes, nms

_NMS = NativeRoutine("suppression.nms")


@nms.kernel("cpu", torch.float32, when=lambda boxes, *, level, **_: level.total)
def _nms(
    boxes: Tensor, *, level: Level, threshold: float, decay: float, normalized: bool
) -> Tensor:
    planes, worst, extra = box_planes(boxes, level, normalized)
    kept = torch.zeros_like(worst, dtype=torch.int64)
    arguments = address(planes), level.total, threshold, decay, extra, address(worst), address(kept)
    launch_sequences(_NMS, level, 8 * level.longest, 0, *arguments)
    return kept.bool()
