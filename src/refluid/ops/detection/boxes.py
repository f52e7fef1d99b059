"""How much boxes overlap, and how one lies relative to another."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from refluid.core.checks import check_shape
from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import VarSpec

CodeType = Literal["encode_center_size", "decode_center_size"]


def box_iou(first: Tensor, second: Tensor, normalized: bool = True) -> Tensor:
    """Intersection over union, with no gradient. Axis 0 holds the corners, and the rest broadcast.

    Boxes that are not `normalized` count pixels, and include their last row and column.
    """

    def side(low: Tensor, high: Tensor) -> Tensor:
        return high - low if normalized else high - low + 1

    def area(boxes: Tensor) -> Tensor:
        return side(boxes[0], boxes[2]) * side(boxes[1], boxes[3])

    def common(axis: int) -> Tensor:
        # In place, because there is a value for every pair.
        length = torch.minimum(first[axis + 2], second[axis + 2])
        length -= torch.maximum(first[axis], second[axis])
        return (length if normalized else length.add_(1)).clamp_min_(0)

    intersection = common(0).mul_(common(1))
    union = area(first) + area(second)
    return intersection.div_(union.sub_(intersection).add_(1e-10))


def to_corners(centers: Tensor, sizes: Tensor, axis: int) -> Tensor:
    """Boxes from their (x, y) and (width, height), which lie along `axis`."""
    half_sizes = sizes / 2
    return torch.cat([centers - half_sizes, centers + half_sizes], axis)


def _iou_similarity_shape(x: VarSpec, y: VarSpec) -> VarSpec:
    require_shape("X", x.shape, [-1, 4])
    require_shape("Y", y.shape, [-1, 4])
    return floats(x).with_shape(x.shape[0], y.shape[0])


@operator("X, Y -> Out", infer=_iou_similarity_shape, lod_from="X", no_grad=True)
def iou_similarity(x: Tensor, y: Tensor, *, box_normalized: bool = True) -> Tensor:
    """The intersection over union of each box of X with each box of Y."""
    check_shape("X", x, len(x), 4)
    check_shape("Y", y, len(y), 4)
    return box_iou(x.t()[:, :, None], y.t().contiguous()[:, None], box_normalized)


def _box_coder_shape(
    priors: VarSpec,
    variances: VarSpec | None,
    targets: VarSpec,
    *,
    code_type: CodeType,
    axis: int,
    variance: Sequence[float],
) -> VarSpec:
    require(len(variance) in (0, 4), f"variance must be four numbers, not {list(variance)}")
    require(not (variance and variances), "give PriorBoxVar or the attribute variance, not both")
    if code_type == "encode_center_size":
        require_shape("TargetBox", targets.shape, [-1, 4])
        return floats(targets).with_shape(targets.shape[0], priors.shape[0], 4)
    require(axis in (0, 1), f"axis must be 0 or 1, not {axis}")
    require_shape("TargetBox", targets.shape, [-1] * 3)
    return VarSpec(targets.shape, floats(targets).dtype, (priors if axis else targets).lod_level)


@operator("PriorBox, PriorBoxVar, TargetBox -> OutputBox", infer=_box_coder_shape, no_grad=True)
def box_coder(
    priors: Ragged,
    variances: Tensor | None,
    targets: Ragged,
    *,
    code_type: CodeType = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> Ragged:
    """Each target as a shift and a log scale of each prior, or boxes from such codes.

    In decoding, the priors run along axis 1 of the codes, or along axis 0 if `axis` is 1.
    """
    count, extra = len(priors.rows), 0 if box_normalized else 1
    check_shape("PriorBox", priors.rows, count, 4)
    check_shape("PriorBoxVar", variances, count, 4)
    if variances is None:
        variances = priors.rows.new_tensor(variance or [1.0] * 4).expand(count, 4)
    # Coordinates go first, so that the arithmetic runs along the many boxes.
    low, high = priors.rows.t().contiguous().split(2)
    sizes = high - low + extra
    centers, box_variances = low + sizes / 2, variances.t().contiguous()
    if code_type == "encode_center_size":
        check_shape("TargetBox", targets.rows, len(targets.rows), 4)
        codes = _encode_boxes(targets.rows.t(), centers, sizes, box_variances, extra)
        return Ragged(codes.permute(1, 2, 0), targets.lod)
    require_shape("TargetBox", targets.rows.shape, [count, -1, 4] if axis else [-1, count, 4])
    centers, sizes, box_variances = (
        each.unsqueeze(1 + axis) for each in (centers, sizes, box_variances)
    )
    shifts, scales = (targets.rows.permute(2, 0, 1).contiguous() * box_variances).split(2)
    boxes = to_corners(shifts * sizes + centers, scales.exp() * sizes, 0)
    boxes[2:] -= extra
    return Ragged(boxes.permute(1, 2, 0).contiguous(), (priors if axis else targets).lod)


def _encode_boxes(
    boxes: Tensor, centers: Tensor, sizes: Tensor, box_variances: Tensor, extra: int
) -> Tensor:
    """[4, boxes, priors]. Taking logarithms first leaves a difference and a quotient a pair."""
    low, high = boxes.split(2)
    targets = torch.cat([(low + high) / 2, (high - low + extra).abs().log()])
    origins = torch.cat([centers, sizes.abs().log()])
    units = torch.cat([sizes * box_variances[:2], box_variances[2:]])
    return (targets[:, :, None] - origins[:, None]).div_(units[:, None])
