"""Convolutions whose taps are each moved by an offset of their own."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.checks import check_shape
from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape, sizes_fit
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.vision.windows import sliding_windows


def _deformable_conv_shape(
    x: VarSpec,
    weight: VarSpec,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    deformable_groups: int,
) -> VarSpec:
    require_shape("Input", x.shape, [-1] * 4)
    require_shape("Filter", weight.shape, [-1] * 4)
    require(min(groups, deformable_groups) > 0, "groups and deformable_groups must be positive")
    channels, filters = weight.shape[1] * groups, weight.shape[0]
    require(sizes_fit(x.shape[1], channels), f"Filter takes {channels} channels, not {x.shape[1]}")
    require(filters % groups == 0, f"{filters} filters do not form {groups} groups")
    require(
        channels % deformable_groups == 0,
        f"{channels} channels do not form {deformable_groups} deformable groups",
    )
    placement = tuple(strides), tuple(paddings), "EXPLICIT", tuple(dilations)
    windows = sliding_windows(x.shape[2:], weight.shape[2:], *placement)
    return floats(x).with_shape(x.shape[0], filters, *windows.output)


@operator("Input, Filter, Offset, Mask -> Output", infer=_deformable_conv_shape)
def deformable_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    deformable_groups: int = 1,
) -> Tensor:
    """Offset holds (down, across) and Mask a factor, for each deformable group and tap."""
    (images, channels, height, width), (filters, _, *kernel) = x.shape, weight.shape
    placement = tuple(strides), tuple(paddings), "EXPLICIT", tuple(dilations)
    windows = sliding_windows((height, width), tuple(kernel), *placement)
    taps, output = kernel[0] * kernel[1], windows.output
    check_shape("Offset", offset, images, 2 * deformable_groups * taps, *output)
    check_shape("Mask", mask, images, deformable_groups * taps, *output)

    def count_to(size: int) -> Tensor:
        return torch.arange(size, device=x.device)

    def by_sample(planes: Tensor) -> Tensor:
        """As [images, rows, columns, kernel rows, kernel columns, deformable groups]."""
        return planes.unflatten(1, (deformable_groups, *kernel)).permute(0, 4, 5, 2, 3, 1)

    down, across = (
        count_to(count)[:, None] * stride + count_to(size) * dilation - before
        for count, size, stride, dilation, before in zip(
            output, kernel, strides, dilations, windows.before
        )
    )
    rows, row_weights = _taps(by_sample(offset[:, ::2]) + down[:, None, :, None, None], height)
    columns, column_weights = _taps(by_sample(offset[:, 1::2]) + across[:, None, :, None], width)
    if mask is not None:
        row_weights = row_weights * by_sample(mask)[..., None]
    rows = rows + count_to(images).view(-1, *[1] * 6) * height
    members = (rows[..., None] * width + columns[..., None, :]) * deformable_groups
    members += count_to(deformable_groups)[:, None, None]
    weights = row_weights[..., None] * column_weights[..., None, :]
    pixels = x.permute(0, 2, 3, 1).reshape(-1, channels // deformable_groups).contiguous()
    samples = F.embedding_bag(
        members.reshape(-1, 4), pixels, mode="sum", per_sample_weights=weights.reshape(-1, 4)
    )
    patches = samples.view(-1, taps, groups, channels // groups).permute(2, 0, 1, 3).flatten(2)
    matrices = weight.flatten(2).unflatten(0, (groups, -1)).transpose(2, 3).flatten(2)
    sums = (patches @ matrices.mT).transpose(0, 1)
    return sums.reshape(images, *output, filters).permute(0, 3, 1, 2)


def _taps(places: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The two pixels around each place on an axis, and their weights, which are 0 outside."""
    low = places.detach().floor()
    pixels, fraction = torch.stack([low, low + 1], -1), places - low
    inside = (pixels >= 0) & (pixels < size) & (places > -1)[..., None]
    weights = torch.stack([1 - fraction, fraction], -1)
    return pixels.where(inside, 0).long(), weights.where(inside, 0)


@operator("Input, Filter, Offset -> Output", infer=_deformable_conv_shape)
def deformable_conv_v1(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    deformable_groups: int = 1,
) -> Tensor:
    """`deformable_conv` without a mask."""
    return deformable_conv(
        x,
        weight,
        offset,
        None,
        strides=strides,
        paddings=paddings,
        dilations=dilations,
        groups=groups,
        deformable_groups=deformable_groups,
    )
