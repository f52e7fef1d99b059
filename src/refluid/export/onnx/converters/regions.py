"""The second stage of an R-CNN: proposals, their pyramid levels and their features."""

import math
from dataclasses import replace

from refluid.export.onnx.converters.boxes import clip, decode
from refluid.export.onnx.converters.nms import greedy_nms, top_k, true_positions
from refluid.export.onnx.converters.registry import converts, refuse_if
from refluid.export.onnx.sequences import OnnxLevel
from refluid.export.onnx.symbols import OnnxValue
from refluid.ops.detection.proposals import MAX_LOG_SCALE


@converts()
def generate_proposals(
    scores: OnnxValue,
    deltas: OnnxValue,
    im_info: OnnxValue,
    anchors: OnnxValue,
    variances: OnnxValue,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool,
) -> list[OnnxValue]:
    images, extra = scores.sizes(0, 1), int(pixel_offset)
    scores = scores.permute(0, 2, 3, 1).op("Flatten", axis=1)
    best, order = top_k(scores, pre_nms_top_n or -1)
    flat_order = order + images.arange().unsqueeze(1) * scores.sizes(1)
    codes = deltas.permute(0, 2, 3, 1).reshape(-1, 4).take(flat_order)
    priors, variances = (each.reshape(-1, 4).take(order) for each in (anchors, variances))
    info = im_info.part(0, 0, images).cast(deltas.dtype).unsqueeze(1)
    boxes = clip(decode(priors, codes * variances, extra, MAX_LOG_SCALE), info + (1 - extra))
    low, high = boxes.chunks(2, -1)
    sides = (high - low) / info.part(2, 2) + extra
    kept = sides.reduce("Min", 2).op("GreaterOrEqual", max(min_size, 1))
    if nms_thresh > 0:
        kept = greedy_nms(boxes, kept, nms_thresh, eta, extra, post_nms_top_n or -1)
    picks, level = true_positions(kept)
    rows = (boxes.reshape(-1, 4).take(picks), best.reshape(-1, 1).take(picks))
    return [*(replace(each, lod=(level,)) for each in rows), level.ends]


def _by_image(rows: OnnxValue, image_ids: OnnxValue, images: OnnxValue) -> OnnxValue:
    """The rows of each image as a sequence, in their order."""
    positions, level = true_positions(images.arange().unsqueeze(1).op("Equal", image_ids))
    picks = positions - level.segment_ids * image_ids.sizes()
    return replace(rows.take(picks), lod=(level,))


@converts()
def collect_fpn_proposals(
    regions: list[OnnxValue], scores: list[OnnxValue], *, post_nms_top_n: int
) -> OnnxValue:
    levels = [each.lod[-1] for each in regions]
    # Reversed, because of equal scores the later comes first.
    rows, values, image_ids = (
        first.op("Concat", *rest, axis=0).flip(0)
        for first, *rest in (regions, scores, [level.segment_ids for level in levels])
    )
    _, best = top_k(values.reshape(-1), post_nms_top_n)
    images = levels[0].count.op("Max", *(level.count for level in levels))
    return _by_image(rows.take(best), image_ids.take(best), images)


@converts()
def distribute_fpn_proposals(
    regions: OnnxValue,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
) -> tuple[list[OnnxValue], OnnxValue]:
    low, high = regions.chunks(2, -1)
    sides, images = high - low, regions.lod[-1]
    areas = (sides + int(pixel_offset)).reduce("Prod", 1)
    areas = areas.where(sides.reduce("Min", 1).op("GreaterOrEqual", 0), 0)
    octaves = (areas.op("Sqrt") / refer_scale + 1e-6).op("Log") / math.log(2)
    targets = (octaves + refer_level).op("Floor").op("Clip", min_level, max_level)
    parts, members = [], []
    for level in range(min_level, max_level + 1):
        flags = targets.op("Equal", level)
        members.append(flags.op("NonZero").squeeze(0))
        lod = (OnnxLevel(images.sums(flags.cast("int64"))),)
        parts.append(replace(regions.take(members[-1]), lod=lod))
    order = regions.builder.integers(*members)
    restore = order.op("ScatterElements", order, order.sizes().arange())
    return parts, restore.unsqueeze(1).cast("int32")


@converts()
def roi_align(
    x: OnnxValue,
    regions: OnnxValue,
    offsets: OnnxValue | None,
    *,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> OnnxValue:
    refuse_if(not (offsets or regions.lod), "on regions without a LoD")
    level = OnnxLevel(offsets.part(0, 1) - offsets.part(0, 0, -1)) if offsets else regions.lod[-1]
    return x.op(
        "RoiAlign",
        regions,
        level.segment_ids,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=pooled_height,
        output_width=pooled_width,
        sampling_ratio=max(sampling_ratio, 0),
        spatial_scale=spatial_scale,
    )
