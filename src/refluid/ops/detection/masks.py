"""The masks that regions should predict, drawn from polygons as the COCO tools draw them."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from refluid.core.checks import check_range, check_shape, check_size
from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.core.transfers import to_device
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import Level, LoD, VarSpec, VarType
from refluid.ir.lod import Indices
from refluid.ops.detection.anchors import image_rows, pairwise_iou
from refluid.ops.detection.top_k import group_level
from refluid.ops.sequence.rows import range_indices

# Outlines are traced on a grid this many times finer than the mask.
_SUBPIXELS = 5


def _mask_labels_shape(
    im_info: VarSpec,
    classes: VarSpec,
    crowd: VarSpec,
    polygons: VarSpec,
    regions: VarSpec,
    *,
    num_classes: int,
    resolution: int,
) -> tuple[VarSpec, VarSpec, VarSpec]:
    require_shape("GtSegms", polygons.shape, [-1, 2])
    require(min(num_classes, resolution) > 0, "num_classes and resolution must be positive")
    rows = VarSpec((-1, 1), VarType.INT32, regions.lod_level)
    return floats(regions).with_shape(-1, 4), rows, rows.with_shape(-1, num_classes * resolution**2)


@operator(
    "ImInfo, GtClasses, IsCrowd, GtSegms, Rois, LabelsInt32 "
    "-> MaskRois, RoiHasMaskInt32, MaskInt32",
    infer=_mask_labels_shape,
    no_grad=True,
)
def generate_mask_labels(
    im_info: Tensor,
    classes: Tensor,
    crowd: Tensor,
    polygons: Ragged,
    regions: Ragged,
    labels: Tensor,
    *,
    num_classes: int,
    resolution: int,
) -> tuple[Ragged, Ragged, Ragged]:
    """The foreground regions, their places in their images, and a mask a class: -1 but for theirs.

    An image with only background gives its first region, with no mask, so that the head has a row.
    """
    require(len(polygons.lod) == 3, "GtSegms needs three LoD levels: objects, polygons and points")
    images, objects, device = regions.sequences, polygons.lod[0], regions.rows.device
    require(images.count == objects.count, "Rois and GtSegms differ in their images")
    check_shape("Rois", regions.rows, images.total, 4)
    check_size("LabelsInt32", labels, images.total)
    check_size("GtClasses", classes, objects.total)
    check_size("IsCrowd", crowd, objects.total)
    check_range("class", labels.clamp_min(0), num_classes)
    label = labels.numpy(force=True).ravel()
    taken = label > 0
    bare = np.bincount(images.segment_ids[taken], minlength=images.count) == 0
    taken[images.offsets[:-1][bare & (images.lengths > 0)]] = True
    rows = np.flatnonzero(taken)
    image, masked = images.segment_ids[rows], np.flatnonzero(label[rows] > 0)
    scales = image_rows(im_info, images.count).to(regions.rows.dtype).numpy(force=True)[image, 2:]
    boxes = regions.rows.numpy(force=True)[rows] / scales

    masks = np.full((len(rows), num_classes, resolution**2), -1, np.int32)
    if len(masked):
        usable = ((classes.flatten() > 0) & (crowd.flatten() == 0)).numpy(force=True)
        matches = _nearest_objects(boxes[masked], image[masked], polygons, usable)
        masks[masked, label[rows[masked]]] = _draw(boxes[masked], matches, polygons, resolution)
    places = images.positions[rows, None].astype(np.int32)
    lod = LoD([group_level(image, images.count)])
    return (
        Ragged(to_device(boxes * scales, device), lod),
        Ragged(to_device(places, device), lod),
        Ragged(to_device(masks, device).flatten(1), lod),
    )


def _nearest_objects(
    boxes: np.ndarray, images: Indices, polygons: Ragged, usable: NDArray[np.bool_]
) -> Indices:
    """For each box, the usable object of its image whose bounding box it overlaps most."""
    points, outlines = polygons.rows.numpy(force=True), polygons.lod.in_rows(1)
    drawn = np.flatnonzero(outlines.lengths)
    allowed = usable[drawn] & (images[:, None] == polygons.lod[0].segment_ids[drawn])
    require(allowed.any(1).all(), "a foreground region's image has no object with a polygon")
    ends = [each.reduceat(points, outlines.offsets[drawn]) for each in (np.minimum, np.maximum)]
    overlaps = pairwise_iou(torch.from_numpy(boxes), torch.from_numpy(np.hstack(ends)))
    return drawn[np.where(allowed, overlaps.numpy(), -1).argmax(1)]


def _draw(boxes: np.ndarray, objects: Indices, polygons: Ragged, size: int) -> NDArray[np.bool_]:
    """The union of each object's polygons, as seen through its box."""
    parts, vertices = polygons.lod[1], polygons.sequences
    by_box = Level.from_lengths(parts.lengths[objects])
    chosen = range_indices(parts.offsets[objects], by_box)
    outlines = Level.from_lengths(vertices.lengths[chosen])
    points = polygons.rows.numpy(force=True)[range_indices(vertices.offsets[chosen], outlines)]
    frames = boxes[by_box.segment_ids[outlines.segment_ids]]
    points = (points - frames[:, :2]) * size / np.maximum(frames[:, 2:] - frames[:, :2], 1)
    require(np.isfinite(points).all(), "GtSegms and Rois must be finite")
    return np.logical_or.reduceat(_fill(points, outlines, size), by_box.offsets[:-1])


def _fill(points: np.ndarray, outlines: Level, size: int) -> NDArray[np.bool_]:
    """[polygons, size * size]. Down a column, each crossing of the outline flips the rest."""
    starts = (points.astype(np.float64) * _SUBPIXELS + 0.5).astype(np.int64)
    owners = outlines.segment_ids
    ends = starts[outlines.offsets[owners] + (outlines.positions + 1) % outlines.lengths[owners]]
    # An edge takes one step for each subpixel of its longer axis, measured from its lower end.
    spans = ends - starts
    longer = np.where(abs(spans[:, 0]) >= abs(spans[:, 1]), spans[:, 0], spans[:, 1])
    origins = np.where(longer[:, None] < 0, ends, starts)
    slopes = spans / np.where(longer, longer, 1)[:, None]
    steps = Level.from_lengths(abs(longer) + 1)
    edge = steps.segment_ids
    distances = abs(np.minimum(longer, 0)[edge] + steps.positions)
    traced = origins[edge] + slopes[edge] * distances[:, None]
    along = np.stack([abs(spans[:, 0]) == abs(longer), abs(spans[:, 0]) < abs(longer)], 1)
    x, y = (traced + np.where(along, 0, 0.5)[edge]).astype(np.int64).T

    owner = owners[edge]
    moved = np.flatnonzero((x[1:] != x[:-1]) & (owner[1:] == owner[:-1])) + 1
    columns, phases = np.divmod(x[moved] - (x[moved] > x[moved - 1]), _SUBPIXELS)
    crossing = (phases == _SUBPIXELS // 2) & (columns >= 0) & (columns < size)
    moved, columns = moved[crossing], columns[crossing]
    rows = np.ceil((np.minimum(y[moved], y[moved - 1]) + 0.5) / _SUBPIXELS - 0.5).clip(0, size)
    width = size * size + 1
    places = owner[moved] * width + columns * size + rows.astype(np.int64)
    flips = np.bincount(places, minlength=outlines.count * width).reshape(-1, width)
    inside = flips[:, :-1].cumsum(1) % 2 == 1
    return inside.reshape(-1, size, size).transpose(0, 2, 1).reshape(-1, size * size)
