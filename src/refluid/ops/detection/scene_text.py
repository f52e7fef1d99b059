"""Operators of detectors that find text as quadrilaterals, such as EAST and FOTS."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from refluid.core.checks import check_shape
from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.core.transfers import level_array
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import VarSpec, VarType
from refluid.ops.detection.nms import multiclass_nms
from refluid.ops.detection.polygons import POLYGON_SIZES, overlaps
from refluid.ops.detection.priors import grid_coordinates
from refluid.ops.detection.region_means import (
    bilinear_taps,
    pooled_shape,
    regions_by_image,
    weighted_pixels,
)

# Places that are closer than this, in pixels, count as one.
_TOLERANCE = 1e-4


def _polygon_box_transform_shape(x: VarSpec) -> VarSpec:
    require_shape("Input", x.shape, [-1] * 4)
    require(x.shape[1] < 0 or x.shape[1] % 2 == 0, "Input must have pairs of channels")
    return floats(x)


@operator("Input -> Output", infer=_polygon_box_transform_shape, no_grad=True)
def polygon_box_transform(x: Tensor) -> Tensor:
    """Subtract each (x, y) pair of channels from four times its cell's column and row."""
    return (4 * grid_coordinates(x.shape[2], x.shape[3], x) - x.unflatten(1, (-1, 2))).flatten(1, 2)


def _merge_neighbors(
    boxes: np.ndarray, scores: np.ndarray, threshold: float, normalized: bool
) -> None:
    """Join, in place, each box to the run before it if it overlaps that run's weighted mean.

    A run's first row takes the mean and the sum of the scores, and its other rows score -inf.
    """
    end = 0
    for start in np.flatnonzero(overlaps(boxes[:-1], boxes[1:], normalized) > threshold):
        if start < end:
            continue
        reach, length = 4, 0
        while not length:
            reach *= 4
            rows, weights = boxes[start : start + reach], scores[start : start + reach, None]
            totals = weights.cumsum(0)
            means = np.broadcast_to(rows[0], rows.shape).copy()
            np.divide((rows * weights).cumsum(0), totals, out=means, where=totals != 0)
            joins = overlaps(means[:-1], rows[1:], normalized) > threshold
            if not joins.all() or start + reach >= len(boxes):
                length = int(np.append(joins, False).argmin()) + 1
        end = start + length
        boxes[start], scores[start] = means[length - 1], totals[length - 1, 0]
        scores[start + 1 : end] = -np.inf


def _locality_aware_nms_shape(boxes: VarSpec) -> VarSpec:
    require_shape("BBoxes", boxes.shape, [-1] * 3)
    return VarSpec((boxes.shape[1], boxes.shape[2] + 2), floats(boxes).dtype, 1)


@operator(
    "BBoxes, Scores -> Out",
    infer=_locality_aware_nms_shape,
    declares=lambda boxes: replace(_locality_aware_nms_shape(boxes), lod_level=0),
    sized_by=["Scores"],
    no_grad=True,
)
def locality_aware_nms(
    boxes: Tensor,
    scores: Tensor,
    *,
    background_label: int = -1,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
    keep_top_k: int,
    normalized: bool = True,
) -> Ragged:
    """`multiclass_nms` for one class, after merging consecutive boxes that overlap."""
    require(boxes.shape[2] in (4, *POLYGON_SIZES), "BBoxes must hold boxes or polygons")
    check_shape("Scores", scores, len(boxes), 1, boxes.shape[1])
    merged, sums = boxes.numpy(force=True).copy(), scores.numpy(force=True).copy()
    for image_boxes, image_scores in zip(merged, sums):
        _merge_neighbors(image_boxes, image_scores[0], nms_threshold, normalized)
    return multiclass_nms(
        Ragged(boxes.new_tensor(merged)),
        scores.new_tensor(sums),
        background_label=background_label,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        nms_threshold=nms_threshold,
        nms_eta=nms_eta,
        keep_top_k=keep_top_k,
        normalized=normalized,
    )


def _homographies(quads: Tensor, height: int, width: int) -> Tensor:
    """[regions, 3, 3]: from a rectangle of this height, and the quadrilateral's proportions."""
    sides = (quads - quads.roll(-1, 1)).norm(dim=2)
    down = max(height, 2) - 1
    proportional = (sides[:, 0] + sides[:, 2]) * down / (sides[:, 1] + sides[:, 3])
    across = (proportional.nan_to_num(0, 0) + 0.5).floor().clamp(max=width - 1).clamp(min=1)
    p0, p1, p2, p3 = quads.unbind(1)
    (x1, y1), (x2, y2), (x3, y3) = (p1 - p2).T, (p3 - p2).T, (p0 - p1 + p2 - p3).T
    determinant = x1 * y2 - x2 * y1 + 1e-5
    g = ((x3 * y2 - x2 * y3) / determinant / across)[:, None]
    h = ((x1 * y3 - x3 * y1) / determinant / down)[:, None]
    per_column = (p1 - p0 + g * across[:, None] * p1) / across[:, None]
    per_row = (p3 - p0 + h * down * p3) / down
    columns = (per_column, g), (per_row, h), (p0, torch.ones_like(g))
    return torch.stack([torch.cat(column, 1) for column in columns], 2)


def _in_quads(x: Tensor, y: Tensor, quads: Tensor) -> Tensor:
    """Whether points [regions, rows, columns] lie in their region or on its edge."""

    def between(value: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return (a.minimum(b) - value < _TOLERANCE) & (value - a.maximum(b) < _TOLERANCE)

    x, y = x[..., None], y[..., None]
    (x0, y0), (x1, y1) = (each[:, None, None].unbind(-1) for each in (quads, quads.roll(-1, 1)))
    level = (y0 - y1).abs() < _TOLERANCE
    ahead = (y - y0) * (x1 - x0) / (y1 - y0) + x0 - x
    on_level = ((y - y0).abs().maximum((y - y1).abs()) < _TOLERANCE) & between(x, x0, x1)
    on_edge = on_level.where(level, (ahead.abs() < _TOLERANCE) & between(y, y0, y1))
    spans = (y - y0.minimum(y1) >= _TOLERANCE) & (y - y0.maximum(y1) <= _TOLERANCE)
    return on_edge.any(-1) | ((~level & spans & (ahead > _TOLERANCE)).sum(-1) % 2 == 1)


def _perspective_shape(
    x: VarSpec,
    regions: VarSpec,
    *,
    spatial_scale: float,
    transformed_height: int,
    transformed_width: int,
) -> tuple[VarSpec, VarSpec, VarSpec]:
    out = pooled_shape(x, regions, spatial_scale, transformed_height, transformed_width, 8)
    mask = out.with_shape(out.shape[0], 1, *out.shape[2:]).with_dtype(VarType.INT32)
    return out, mask, out.with_shape(out.shape[0], 9)


@operator(
    "X, ROIs -> Out, Mask, TransformMatrix",
    infer=_perspective_shape,
    lod_from={"Out": "ROIs"},
    scratch=["Out2InIdx", "Out2InWeights"],
    no_grad=["ROIs"],
)
def roi_perspective_transform(
    x: Tensor,
    regions: Ragged,
    *,
    spatial_scale: float = 1.0,
    transformed_height: int = 1,
    transformed_width: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """Straighten each quadrilateral. Pixels outside it or the image are 0, in Mask too."""
    level, (height, width) = regions_by_image(x, regions, 8), x.shape[2:]
    quads = (regions.rows.to(x.dtype) * spatial_scale).unflatten(1, (4, 2))
    matrices = _homographies(quads, transformed_height, transformed_width)
    column, row = grid_coordinates(transformed_height, transformed_width, x)
    per_column, per_row, origin = matrices[..., None, None].unbind(2)
    u, v, w = (per_column * column + per_row * row + origin).unbind(1)
    across, down = u / w, v / w
    mask = _in_quads(across, down, quads)
    for places, size in ((across, width), (down, height)):
        mask &= (places + 0.5 >= _TOLERANCE) & (size - 0.5 - places >= _TOLERANCE)
    first_row = level_array(level, "segment_ids", x.device)[:, None, None] * height
    taps = bilinear_taps(down, height), bilinear_taps(across, width)
    out = weighted_pixels(x.permute(0, 2, 3, 1).flatten(0, 2), first_row, width, *taps)
    mask = mask[:, None]
    return out.permute(0, 3, 1, 2).where(mask, 0), mask.int(), matrices.flatten(1)
