"""Pooling that averages each bin of a region: position-sensitive, precise and deformable."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.checks import check_shape
from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape, sizes_fit
from refluid.core.transfers import level_array
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import Level, LoD, VarSpec


def pooled_shape(
    x: VarSpec, regions: VarSpec, scale: float, height: int, width: int, coordinates: int = 4
) -> VarSpec:
    require_shape("the input", floats(x).shape, [-1] * 4)
    require_shape("ROIs", regions.shape, [-1, coordinates])
    require(min(height, width, scale) > 0, "the output's size and spatial_scale must be positive")
    return x.with_shape(regions.shape[0], x.shape[1], height, width)


def regions_by_image(x: Tensor, regions: Ragged, coordinates: int = 4) -> Level:
    level = regions.sequences
    check_shape("ROIs", regions.rows, level.total, coordinates)
    require(
        level.count == len(x), f"there are {level.count} sequences of regions for {len(x)} images"
    )
    require(regions.rows.isfinite().all(), "ROIs must be finite")
    return level


def bilinear_taps(places: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """On a new last axis, the two pixels around each place, moved inside, and their weights."""
    places = places.nan_to_num().clamp(0, size - 1)
    pixels = torch.stack([places.floor(), places.ceil()], -1).long()
    return pixels, torch.stack([1 - places.frac(), places.frac()], -1)


def weighted_pixels(
    pixels: Tensor, first_row: Tensor, width: int, down: Sequence[Tensor], across: Sequence[Tensor]
) -> Tensor:
    """Sum rows of `pixels` over the outer product of the taps `down` and `across`."""
    indices = (first_row[..., None] + down[0])[..., None] * width + across[0][..., None, :]
    weights = down[1][..., None] * across[1][..., None, :]
    bags, weights = (each.flatten(-2).flatten(0, -2) for each in (indices, weights))
    sums = F.embedding_bag(bags, pixels.contiguous(), mode="sum", per_sample_weights=weights)
    return sums.unflatten(0, indices.shape[:-2])


def _whole_pixels(boxes: Tensor, scale: float, shift: float = 0.0) -> tuple[Tensor, Tensor]:
    """The first corner and the size, as (x, y), of boxes that include their last pixels."""
    rounded = (boxes.double() + 0.5 * boxes.sign()).trunc().to(boxes.dtype)
    start, end = rounded[:, :2] * scale - shift, (rounded[:, 2:] + 1) * scale - shift
    return start, (end - start).clamp(min=0.1)


def _counting(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device)


def _bin_edges(start: Tensor, size: Tensor, count: int) -> Tensor:
    """[regions, count + 1, 1]."""
    return (_counting(count + 1, start) * (size / count)[:, None] + start[:, None])[..., None]


def _separable_sums(formula: str, x: Tensor, level: Level, down: Tensor, across: Tensor) -> Tensor:
    """Weigh the columns of each image, then its rows. `down` is [regions, bins, rows]."""
    lengths = level.lengths.tolist()
    return torch.cat(
        [
            torch.einsum("rcijh,rih->rcij", torch.einsum(formula, image, columns), rows)
            for image, rows, columns in zip(x, down.split(lengths), across.split(lengths))
        ]
    )


def _psroi_pool_shape(
    x: VarSpec,
    regions: VarSpec,
    *,
    output_channels: int,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
) -> VarSpec:
    out = pooled_shape(x, regions, spatial_scale, pooled_height, pooled_width)
    needed = output_channels * pooled_height * pooled_width
    require(sizes_fit(x.shape[1], needed), f"X needs {needed} channels, not {x.shape[1]}")
    return out.with_shape(out.shape[0], output_channels, pooled_height, pooled_width)


@operator("X, ROIs -> Out", infer=_psroi_pool_shape, no_grad=["ROIs"])
def psroi_pool(
    x: Tensor,
    regions: Ragged,
    *,
    output_channels: int,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
) -> Tensor:
    """The mean of each bin, in channels of the bin's own, or 0 outside the image."""
    level = regions_by_image(x, regions)
    start, size = _whole_pixels(regions.rows.to(x.dtype), spatial_scale)

    def weights(axis: int, bins: int) -> Tensor:
        edges = _bin_edges(start[:, axis], size[:, axis], bins)
        pixels = _counting(x.shape[3 - axis], x)
        inside = ((pixels >= edges[:, :-1].floor()) & (pixels < edges[:, 1:].ceil())).to(x.dtype)
        return inside / inside.sum(2, keepdim=True).clamp(min=1)

    maps = x.unflatten(1, (output_channels, pooled_height, pooled_width))
    down, across = weights(1, pooled_height), weights(0, pooled_width)
    return _separable_sums("cijhw,rjw->rcijh", maps, level, down, across)


def _prroi_pool_shape(
    x: VarSpec, regions: VarSpec, *, spatial_scale: float, pooled_height: int, pooled_width: int
) -> VarSpec:
    return pooled_shape(x, regions, spatial_scale, pooled_height, pooled_width)


@operator("X, ROIs, BatchRoINums -> Out", infer=_prroi_pool_shape, no_grad=["BatchRoINums"])
def prroi_pool(
    x: Tensor,
    regions: Ragged,
    counts: Tensor | None,
    *,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
) -> Tensor:
    """The exact mean over each bin of the linearly interpolated image, which is zero outside."""
    if counts is not None:
        require((counts >= 0).all(), "BatchRoINums cannot be negative")
        regions = Ragged(regions.rows, LoD([Level.from_lengths(counts.flatten().tolist())]))
    level, corners = regions_by_image(x, regions), regions.rows.to(x.dtype) * spatial_scale

    def weights(axis: int, bins: int) -> Tensor:
        size = (corners[:, axis + 2] - corners[:, axis]).clamp(min=0)
        edges = _bin_edges(corners[:, axis], size, bins)
        offsets = (edges - _counting(x.shape[3 - axis], x)).clamp(-1, 1)
        # Each pixel spreads as a triangle of area 1, and this is the triangle's integral.
        integrals = offsets - offsets * offsets.abs() / 2
        return integrals.diff(dim=1) * ((size > 0) * bins / size.where(size > 0, 1))[:, None, None]

    down, across = weights(1, pooled_height), weights(0, pooled_width)
    return _separable_sums("cihw,rjw->rcijh", x[:, :, None], level, down, across)


def _deformable_shape(
    x: VarSpec,
    regions: VarSpec,
    offsets: VarSpec,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: Sequence[int],
    pooled_height: int,
    pooled_width: int,
    part_size: Sequence[int],
    sample_per_part: int,
    trans_std: float,
) -> tuple[VarSpec, VarSpec]:
    out = pooled_shape(x, regions, spatial_scale, pooled_height, pooled_width)
    require_shape("Trans", offsets.shape, [-1] * 4)
    for name, pair in (("group_size", group_size), ("part_size", part_size)):
        require(len(pair) == 2 and min(pair) > 0, f"{name} must be two positive numbers")
    require(min(sample_per_part, output_dim) > 0, "sample_per_part and output_dim must be positive")
    require(trans_std >= 0, f"trans_std cannot be {trans_std}")
    out = out.with_shape(out.shape[0], output_dim, pooled_height, pooled_width)
    return out, out


@operator("Input, ROIs, Trans -> Output, TopCount", infer=_deformable_shape, no_grad=["ROIs"])
def deformable_psroi_pooling(
    x: Tensor,
    regions: Ragged,
    offsets: Tensor,
    *,
    no_trans: bool,
    spatial_scale: float,
    output_dim: int,
    group_size: Sequence[int],
    pooled_height: int,
    pooled_width: int,
    part_size: Sequence[int],
    sample_per_part: int,
    trans_std: float,
) -> tuple[Tensor, Tensor]:
    """The mean of the samples of each shifted bin that fall in the image, and their number.

    Trans has an (x, y) shift for each region, class of channels and part of the region.
    """
    level, (images, channels, height, width) = regions_by_image(x, regions), x.shape
    classes, groups = 1 if no_trans else offsets.shape[1] // 2, group_size[0] * group_size[1]
    require(classes and not output_dim % classes, f"{classes} classes do not divide output_dim")
    require(channels >= output_dim * groups, f"Input needs {output_dim * groups} channels")
    start, size = _whole_pixels(regions.rows.to(x.dtype), spatial_scale, 0.5)
    rows, columns = _counting(pooled_height, x)[:, None], _counting(pooled_width, x)
    shifts = x.new_zeros(level.total, classes, 2, pooled_height, pooled_width)
    if not no_trans:
        # Fluid reads a larger Trans as if it were packed in this shape.
        shape = torch.Size([level.total, classes, 2, *part_size])
        require(offsets.numel() >= shape.numel(), f"Trans is too small for {list(shape)}")
        parts = (rows / pooled_height * part_size[0], columns / pooled_width * part_size[1])
        packed = offsets.flatten()[: shape.numel()].view(shape)
        shifts = packed[..., parts[0].long(), parts[1].long()] * trans_std

    def taps(axis: int, bins: Tensor, limit: int) -> tuple[list[Tensor], Tensor]:
        first, extent = (each[:, axis, None, None, None] for each in (start, size))
        step = extent / len(bins)
        corner = bins * step + first + shifts[:, :, axis] * extent
        places = (
            corner[..., None] + _counting(sample_per_part, x) * (step / sample_per_part)[..., None]
        )
        inside = (places >= -0.5) & (places <= limit - 0.5)
        pixels, weights = bilinear_taps(places, limit)
        return [pixels.flatten(-2), (weights * inside[..., None]).flatten(-2)], inside.sum(-1)

    (down, rows_inside), (across, columns_inside) = taps(1, rows, height), taps(0, columns, width)
    group = rows.long() * group_size[0] // pooled_height * group_size[1]
    group = group + columns.long() * group_size[1] // pooled_width
    image = level_array(level, "segment_ids", x.device)[:, None]
    plane = (image * classes + _counting(classes, image))[..., None, None] * groups + group
    maps = x[:, : output_dim * groups].reshape(images, classes, -1, groups * height * width)
    sums = weighted_pixels(maps.mT.flatten(0, 2), plane * height, width, down, across)
    counts = (rows_inside * columns_inside)[..., None].expand_as(sums).to(x.dtype)
    means = sums / counts.clamp(min=1)
    return means.movedim(-1, 2).flatten(1, 2), counts.movedim(-1, 2).flatten(1, 2)
