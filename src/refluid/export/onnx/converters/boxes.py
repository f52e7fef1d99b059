"""Priors, anchors, and the boxes that a detector makes of them."""

import math
from collections.abc import Sequence

import numpy as np

from refluid.export.onnx.converters.registry import converts
from refluid.export.onnx.symbols import OnnxValue
from refluid.ops.detection.priors import box_sizes, distinct_ratios

Floats = Sequence[float]


def corners(centers: OnnxValue, sizes: OnnxValue) -> OnnxValue:
    return (centers - sizes / 2).op("Concat", centers + sizes / 2, axis=-1)


def decode(
    priors: OnnxValue, codes: OnnxValue, extra: int, max_log_scale: float | None = None
) -> OnnxValue:
    """Boxes from shifts and log scales. `extra` is 1 for boxes that count their last pixel."""
    (low, high), (shifts, scales) = priors.chunks(2, -1), codes.chunks(2, -1)
    sizes = high - low + extra
    scales = scales if max_log_scale is None else scales.op("Min", max_log_scale)
    boxes = corners(shifts * sizes + (low + sizes / 2), scales.op("Exp") * sizes)
    return boxes - np.array([0, 0, extra, extra])


def clip(boxes: OnnxValue, sizes: OnnxValue) -> OnnxValue:
    """Boxes cut to images whose (height, width) is the last axis of `sizes`."""
    limits = sizes.take(boxes.builder.integers(1, 0, 1, 0), -1) - 1
    return boxes.op("Min", limits).op("Max", 0)


def unscaled_sizes(im_info: OnnxValue) -> OnnxValue:
    """The height and width that each image had before it was resized."""
    return (im_info.part(1, 0, 2) / im_info.part(1, 2) + 0.5).op("Floor")


def _cells(features: OnnxValue) -> OnnxValue:
    """[rows, columns, 1, 2]: the column and the row of each cell."""
    rows, columns = (features.sizes(axis, axis + 1).arange() for axis in (2, 3))
    pairs = columns.reshape(-1, 1, 1) * np.array([1, 0])
    return (pairs + rows.reshape(-1, 1, 1, 1) * np.array([0, 1])).cast(features.dtype)


def _extent_and_steps(
    features: OnnxValue, image: OnnxValue, step_w: float, step_h: float
) -> tuple[OnnxValue, OnnxValue]:
    extent, cells = (each.sizes(2).flip(0).cast(features.dtype) for each in (image, features))
    if step_w and step_h:
        return extent, features.builder.constant([step_w, step_h], features.dtype)
    return extent, extent / cells


def _with_variances(boxes: OnnxValue, variances: Floats) -> list[OnnxValue]:
    return [boxes, boxes.builder.constant(variances, boxes.dtype).op("Expand", boxes.sizes())]


@converts()
def prior_box(
    features: OnnxValue,
    image: OnnxValue,
    *,
    min_sizes: Floats,
    max_sizes: Floats,
    aspect_ratios: Floats,
    variances: Floats,
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool,
) -> list[OnnxValue]:
    extent, steps = _extent_and_steps(features, image, step_w, step_h)
    ratios = distinct_ratios(aspect_ratios, flip)
    sizes = box_sizes(min_sizes, max_sizes, ratios, min_max_aspect_ratios_order)
    centers = (_cells(features) + offset) * steps
    boxes = corners(centers, image.builder.constant(sizes, centers.dtype)) / extent.op("Tile", [2])
    return _with_variances(boxes.op("Clip", 0, 1) if clip else boxes, variances)


@converts()
def density_prior_box(
    features: OnnxValue,
    image: OnnxValue,
    *,
    variances: Floats,
    clip: bool,
    flatten_to_2d: bool,
    step_w: float,
    step_h: float,
    offset: float,
    fixed_sizes: Floats,
    fixed_ratios: Floats,
    densities: Sequence[int],
) -> list[OnnxValue]:
    extent, steps = _extent_and_steps(features, image, step_w, step_h)
    side = (steps.reduce("Sum", 0) / 2).op("Floor")
    lattice = [
        (across + 0.5, down + 0.5, density, density, size * root, size / root)
        for size, density in zip(fixed_sizes, densities)
        for root in map(math.sqrt, fixed_ratios)
        for down in range(density)
        for across in range(density)
    ]
    places, counts, sizes = np.hsplit(np.reshape(lattice, (-1, 6)), 3)
    shifts = (side / counts).op("Floor") * places - side / 2
    centers = (_cells(features) + offset) * steps + shifts
    boxes = corners(centers, image.builder.constant(sizes, centers.dtype)) / extent.op("Tile", [2])
    low, high = boxes.chunks(2, -1)
    boxes = low.op("Max", 0).op("Concat", high.op("Min", 1), axis=-1)
    boxes = boxes.op("Clip", 0, 1) if clip else boxes
    return _with_variances(boxes.reshape(-1, 4) if flatten_to_2d else boxes, variances)


@converts()
def anchor_generator(
    x: OnnxValue,
    *,
    anchor_sizes: Floats,
    aspect_ratios: Floats,
    variances: Floats,
    stride: Floats,
    offset: float,
) -> list[OnnxValue]:
    steps, ratios, sides = (
        np.array(each, x.dtype) for each in (stride, aspect_ratios, anchor_sizes)
    )
    widths = np.floor(np.sqrt(steps.prod() / ratios) + 0.5)
    bases = np.stack([widths, np.floor(widths * ratios + 0.5)], 1)
    sizes = (sides[:, None] / steps * bases[:, None]).reshape(-1, 2)
    centers = _cells(x) * steps + offset * (steps - 1)
    return _with_variances(corners(centers, x.builder.constant(sizes - 1, x.dtype)), variances)


@converts()
def box_coder(
    priors: OnnxValue,
    variances: OnnxValue | None,
    targets: OnnxValue,
    *,
    code_type: str,
    box_normalized: bool,
    axis: int,
    variance: Floats,
) -> OnnxValue:
    extra = 0 if box_normalized else 1
    variances = variances or priors.builder.constant([variance or [1.0] * 4], priors.dtype)
    if code_type == "decode_center_size":
        return decode(priors.unsqueeze(axis), targets * variances.unsqueeze(axis), extra)
    (origin, end), (low, high) = priors.chunks(2, -1), targets.unsqueeze(1).chunks(2, -1)
    units = end - origin + extra
    shifts = ((low + high) / 2 - (origin + units / 2)) / units
    scales = ((high - low + extra) / units).op("Abs").op("Log")
    return shifts.op("Concat", scales, axis=-1) / variances


@converts()
def box_clip(boxes: OnnxValue, im_info: OnnxValue) -> OnnxValue:
    sizes = unscaled_sizes(im_info).cast(boxes.dtype)
    return clip(boxes, sizes.take(boxes.lod[-1].segment_ids).unsqueeze(*range(1, boxes.rank - 1)))


@converts()
def yolo_box(
    x: OnnxValue,
    image_sizes: OnnxValue,
    *,
    class_num: int,
    anchors: Sequence[int],
    downsample_ratio: int,
    conf_thresh: float,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
    square_grid: bool,
) -> list[OnnxValue]:
    images, rows = x.sizes(0, 1), x.sizes(2, 3).cast(x.dtype)
    count = len(anchors) // 2
    head = x.part(1, count) if iou_aware else x
    head = head.reshape(images, count, 5 + class_num, x.sizes(2)).permute(0, 1, 3, 4, 2)
    grid = rows if square_grid else x.sizes(2).flip(0).cast(x.dtype)
    extent = image_sizes.flip(1).cast(x.dtype).unsqueeze(1, 2, 3)
    within = head.part(4, 0, 2).op("Sigmoid") * scale_x_y - (scale_x_y - 1) / 2
    shapes = x.builder.constant(np.reshape(anchors, (-1, 1, 1, 2)), x.dtype)
    sizes = head.part(4, 2, 4).op("Exp") * (shapes / (grid * downsample_ratio))
    boxes = corners((_cells(x).squeeze(2) + within) / grid * extent, sizes * extent)
    if clip_bbox:
        low, high = boxes.chunks(2, -1)
        boxes = low.op("Max", 0).op("Concat", high.op("Min", extent - 1), axis=-1)
    confidence = head.part(4, 4, 5).op("Sigmoid")
    if iou_aware:
        overlap = x.part(1, 0, count).unsqueeze(4).op("Sigmoid").op("Pow", iou_aware_factor)
        confidence = confidence.op("Pow", 1 - iou_aware_factor) * overlap
    confident = (confidence < conf_thresh).op("Not")
    scores = head.part(4, 5).op("Sigmoid") * confidence.where(confident, 0)
    return [boxes.where(confident, 0).reshape(images, -1, 4), scores.reshape(images, -1, class_num)]
