"""Features of a fixed size from regions of any size."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.checks import check_shape
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.core.transfers import to_device
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet, require
from refluid.ir import Level, LoD, VarSpec
from refluid.ir.lod import Indices
from refluid.ops.detection.top_k import group_level
from refluid.ops.sequence.rows import range_indices


def _roi_pool_shape(
    x: VarSpec, regions: VarSpec, *, spatial_scale: float, pooled_height: int, pooled_width: int
) -> VarSpec:
    require_shape("X", x.shape, [-1] * 4)
    require_shape("ROIs", regions.shape, [-1, 4])
    require(
        min(pooled_height, pooled_width, spatial_scale) > 0,
        "pooled_height, pooled_width and spatial_scale must be positive",
    )
    return x.with_shape(regions.shape[0], x.shape[1], pooled_height, pooled_width)


def region_images(x: Tensor, regions: Ragged, offsets: Tensor | None) -> Level:
    """Which regions each image has, by `offsets` or else by their LoD."""
    if offsets is not None:
        regions = Ragged(regions.rows, LoD.from_offsets([offsets.tolist()]))
    level = regions.sequences
    check_shape("ROIs", regions.rows, level.total, 4)
    if level.count != len(x):
        raise EnforceNotMet(f"there are {level.count} sequences of regions for {len(x)} images")
    return level


@operator(
    "X, ROIs, RoisLod -> Out",
    infer=_roi_pool_shape,
    scratch=["Argmax"],
    no_grad=["ROIs", "RoisLod"],
)
def roi_pool(
    x: Tensor,
    regions: Ragged,
    offsets: Tensor | None,
    *,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
) -> Tensor:
    """Cut each region into a grid of bins, and take each bin's maximum, or 0 outside the image."""
    (_, channels, height, width), level = x.shape, region_images(x, regions, offsets)
    scaled = (regions.rows * spatial_scale).numpy(force=True).astype(np.float64)
    require(np.isfinite(scaled).all(), "ROIs must be finite")
    left, top, right, bottom = np.trunc(scaled + np.copysign(0.5, scaled)).T
    first_row, rows = _bins(top, bottom, pooled_height, height)
    first_column, columns = _bins(left, right, pooled_width, width)

    # A bin is a sequence of pixels, numbered through the whole batch.
    first_row += level.segment_ids[:, None] * height
    starts = (first_row[:, :, None] * width + first_column[:, None]).ravel()
    bins = Level.from_lengths((rows[:, :, None] * columns[:, None]).ravel())
    widths = columns.repeat(pooled_height, 0).ravel()
    down, across = np.divmod(bins.positions, widths[bins.segment_ids])
    members = starts[bins.segment_ids] + down * width + across
    maxima = _max_per_bin(x.permute(0, 2, 3, 1).flatten(0, 2).contiguous(), members, bins)
    return maxima.view(level.total, pooled_height, pooled_width, channels).permute(0, 3, 1, 2)


def _bins(first: np.ndarray, last: np.ndarray, count: int, size: int) -> tuple[Indices, Indices]:
    """Along one axis, where each region's bins start, and their lengths."""
    # Single precision decides the edges, as it does in Fluid.
    step = np.maximum(last - first + 1, 1).astype(np.float32) / np.float32(count)
    edges = step[:, None] * np.arange(count + 1, dtype=np.float32)
    starts = (np.floor(edges[:, :-1]) + first[:, None]).clip(0, size).astype(np.int64)
    ends = (np.ceil(edges[:, 1:]) + first[:, None]).clip(0, size).astype(np.int64)
    return starts, ends - starts


def _max_per_bin(pixels: Tensor, members: Indices, bins: Level) -> Tensor:
    """`embedding_bag` finds each bin's first maximum without copying the bin's pixels."""
    numbers, starts, empty = (
        to_device(each, pixels.device)
        for each in (members, bins.offsets[:-1], bins.lengths[:, None] == 0)
    )
    table = pixels.detach() if pixels.is_floating_point() else pixels.double()
    *_, best = torch.embedding_bag(table, numbers, starts, False, 2)  # mode 2 is "max"
    return pixels.gather(0, best.masked_fill_(empty, 0)).masked_fill(empty, 0)


@operator("X, ROIs, RoisLod -> Out", infer=_roi_pool_shape, no_grad=["ROIs", "RoisLod"])
def roi_align(
    x: Tensor,
    regions: Ragged,
    offsets: Tensor | None,
    *,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Cut each region into a grid of bins, and average bilinear samples of each bin.

    An `aligned` region is moved back by half a pixel, and may be smaller than one.
    """
    (_, channels, height, width), level = x.shape, region_images(x, regions, offsets)
    scaled = (regions.rows * spatial_scale).numpy(force=True)
    require(np.isfinite(scaled).all(), "ROIs must be finite")
    left, top, right, bottom = (scaled - 0.5 if aligned else scaled).T
    tall, wide = (
        np.maximum(each, -np.inf if aligned else 1) for each in (bottom - top, right - left)
    )
    rows, row_weights, by_row = _taps(top, tall, pooled_height, height, sampling_ratio)
    columns, column_weights, by_column = _taps(left, wide, pooled_width, width, sampling_ratio)
    rows += level.segment_ids[by_row.segment_ids // pooled_height] * height

    # A bin is a weighted sum over each pair of a tap of its row and a tap of its column.
    shape = level.total, pooled_height, pooled_width
    region, row, column = np.indices(shape).reshape(3, -1)
    row, column = region * pooled_height + row, region * pooled_width + column
    lines = Level.from_lengths(by_row.lengths[row])
    down, column = range_indices(by_row.offsets[row], lines), column[lines.segment_ids]
    pairs = Level.from_lengths(by_column.lengths[column])
    down, across = down.repeat(pairs.lengths), range_indices(by_column.offsets[column], pairs)
    members, starts, weights = (
        to_device(each, x.device)
        for each in (
            rows[down] * width + columns[across],
            pairs.offsets[lines.offsets[:-1]],
            row_weights[down] * column_weights[across],
        )
    )
    pixels = x.permute(0, 2, 3, 1).flatten(0, 2).contiguous()
    sums = F.embedding_bag(
        members, pixels, starts, mode="sum", per_sample_weights=weights.to(x.dtype)
    )
    return sums.view(*shape, channels).permute(0, 3, 1, 2)


def _taps(
    first: np.ndarray, extent: np.ndarray, count: int, size: int, sampling_ratio: int
) -> tuple[Indices, np.ndarray, Level]:
    """Along one axis, the pixels that each bin of each region reads, and their weights."""
    real = first.dtype.type
    step = (extent / real(count)).repeat(count)
    starts = first.repeat(count) + np.tile(np.arange(count, dtype=real), len(first)) * step
    grid = np.full_like(step, sampling_ratio) if sampling_ratio > 0 else np.ceil(step).clip(0)
    samples = Level.from_lengths(grid.astype(np.int64))
    bins = samples.segment_ids
    places = starts[bins] + (samples.positions.astype(real) + real(0.5)) * step[bins] / grid[bins]
    inside = (places >= -1) & (places <= size)
    bins, places = bins[inside], places[inside].clip(0, size - 1)
    low = np.floor(places)
    pixels = np.stack([low, np.minimum(low + 1, size - 1)], 1).astype(np.int64)
    weights = np.stack([1 - (places - low), places - low], 1) / grid[bins, None]
    # Neighbouring samples of a bin mostly read the same pixels, which are then read once.
    keys, merged = np.unique(bins[:, None] * size + pixels, return_inverse=True)
    totals = np.bincount(merged.ravel(), weights.ravel()).astype(real)
    return keys % size, totals, group_level(keys // size, len(step))
