"""Image operators that only `paddle.v2` had."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.checks import check_range, check_shape
from refluid.core.primitive import operator
from refluid.core.shapes import like_input
from refluid.core.values import Ragged
from refluid.ir import Level, LoD, VarSpec, VarType
from refluid.ops.detection.roi_pool import roi_pool
from refluid.ops.vision.windows import sliding_windows


def _max_pool_mask_shape(maxima: VarSpec) -> VarSpec:
    return maxima.with_dtype(VarType.INT32)


@operator("Maxima, X -> Out", infer=_max_pool_mask_shape, no_grad=True)
def v2_max_pool_mask(
    maxima: Tensor,
    x: Tensor,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    ceil_mode: bool,
) -> Tensor:
    """The index, in its plane of X, of the first pixel to give each of the Maxima."""
    windows = sliding_windows(x.shape[2:], ksize, strides, paddings, ceil_mode=ceil_mode)
    _, indices = F.max_pool2d(windows.pad(x, -torch.inf), [*ksize], [*strides], return_indices=True)
    places = torch.arange(x.shape[2:].numel(), dtype=torch.int32, device=x.device)
    return windows.pad(places.view(x.shape[2:]), -1).take(indices)


def _roi_pool_shape(x: VarSpec, regions: VarSpec, *, height: int, width: int) -> VarSpec:
    return x.with_shape(regions.shape[0], x.shape[1], height, width)


@operator("X, ROIs -> Out", infer=_roi_pool_shape, lod_from="ROIs", no_grad=["ROIs"])
def v2_roi_pool(x: Tensor, regions: Tensor, *, height: int, width: int, scale: float) -> Tensor:
    """`roi_pool` for regions in any order, each of which starts with the number of its image."""
    check_range("image of a region", regions[:, 0].long(), len(x))
    images, order = regions[:, 0].long().sort(stable=True)
    level = Level.from_lengths(images.bincount(minlength=len(x)).tolist())
    boxes = Ragged(regions[order, 1:5], LoD([level]))
    pooled = roi_pool(x, boxes, None, spatial_scale=scale, pooled_height=height, pooled_width=width)
    return pooled[order.argsort()]


@operator("X, Bounds -> Out", infer=like_input, lod_from="X", no_grad=["Bounds"])
def v2_scale_region(x: Tensor, bounds: Tensor, *, value: float) -> Tensor:
    """Multiply a block of each image: its first and last channel, row and column, from 1."""
    check_shape("Bounds", bounds, len(x), 6)
    inside = []
    for size, (first, last) in zip(x.shape[1:], bounds.long().T.unflatten(0, (3, 2))):
        check_range("bound, less 1,", torch.cat([first, last]) - 1, size)
        places = torch.arange(1, size + 1, device=x.device)
        inside.append((first[:, None] <= places) & (places <= last[:, None]))
    channels, rows, columns = inside
    block = channels[:, :, None, None] & rows[:, None, :, None] & columns[:, None, None]
    return torch.where(block, x * value, x)


def _conv_by_row_shape(x: VarSpec, *, shape: Sequence[int]) -> VarSpec:
    return x.with_shape(x.shape[0], *shape)


@operator("X, Filters -> Out", infer=_conv_by_row_shape, lod_from="X")
def v2_conv_by_row(
    x: Tensor,
    filters: Tensor,
    *,
    shape: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    transposed: bool,
) -> Tensor:
    """Convolve each image with filters of its own, which gives images of this `shape`."""
    check_shape("Filters", filters, len(x), *filters.shape[1:])
    convolve = F.conv_transpose2d if transposed else F.conv2d
    channels, weight = x.flatten(0, 1)[None], filters.flatten(0, 1)
    out = convolve(channels, weight, None, tuple(strides), tuple(paddings), groups=len(x))
    return out.reshape(len(x), *shape)
