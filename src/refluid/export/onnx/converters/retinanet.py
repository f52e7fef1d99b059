"""RetinaNet's detections: the best anchors of each pyramid level, decoded and suppressed."""

import math
from dataclasses import replace

import numpy as np

from refluid.export.onnx.converters.boxes import clip, decode, unscaled_sizes
from refluid.export.onnx.converters.nms import multiclass_nms2, top_k
from refluid.export.onnx.converters.registry import converts
from refluid.export.onnx.symbols import OnnxValue


def _level_candidates(
    deltas: OnnxValue, scores: OnnxValue, anchors: OnnxValue, threshold: float, limit: int
) -> tuple[OnnxValue, OnnxValue, OnnxValue]:
    """Scores, labels and boxes as [images, candidates, ...]. Padding scores minus infinity."""
    flat, classes = scores.op("Flatten", axis=1), scores.sizes(2)
    eligible = (flat > threshold).op("And", limit != 0)
    most = eligible.cast("int64").reduce("Sum", 1).reduce("Max", 0, keep=True)
    most = most if limit < 0 else most.op("Min", limit)
    best, order = top_k(flat.where(eligible, -math.inf), most.op("Max", 1))
    rows = order / classes
    codes = deltas.op("GatherND", rows.unsqueeze(2), batch_dims=1)
    return best, order.op("Mod", classes), decode(anchors.take(rows), codes, 1)


@converts()
def retinanet_detection_output(
    deltas: list[OnnxValue],
    scores: list[OnnxValue],
    anchors: list[OnnxValue],
    im_info: OnnxValue,
    *,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float,
    nms_eta: float,
    keep_top_k: int,
) -> OnnxValue:
    # The coarsest level has no threshold.
    thresholds = [score_threshold] * (len(scores) - 1) + [0]
    levels = [
        _level_candidates(*level, nms_top_k) for level in zip(deltas, scores, anchors, thresholds)
    ]
    best, labels, boxes = (first.op("Concat", *rest, axis=1) for first, *rest in zip(*levels))
    info = im_info.part(0, 0, best.sizes(0, 1)).cast(boxes.dtype)
    boxes = clip(boxes / info.part(1, 2).unsqueeze(1), unscaled_sizes(info).unsqueeze(1))

    own_class = scores[0].sizes(2).arange().unsqueeze(1).op("Equal", labels.unsqueeze(1))
    rows, _ = multiclass_nms2(
        replace(boxes, shape=(-1, -1, 4)),
        replace(best.unsqueeze(1).where(own_class, -math.inf), shape=(-1, -1, -1)),
        background_label=-1,
        score_threshold=-math.inf,
        nms_top_k=-1,
        nms_threshold=nms_threshold,
        nms_eta=nms_eta,
        keep_top_k=keep_top_k,
        normalized=False,
    )
    # Two stable sorts put each image's rows in the order of falling scores.
    _, by_score = top_k(rows.part(1, 1, 2).squeeze(1))
    _, by_image = top_k(-rows.lod[0].segment_ids.take(by_score))
    # Classes count from 1.
    return replace(rows.take(by_score.take(by_image)) + np.eye(1, 6), lod=rows.lod)
