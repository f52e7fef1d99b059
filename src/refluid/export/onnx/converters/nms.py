"""Non-maximum suppression, on candidates that are padded to [groups, candidates].

ONNX's NonMaxSuppression has no adaptive threshold, and treats inverted, empty and adjacent boxes
in another way than Fluid, so the greedy choice is a Loop.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from refluid.export.onnx.converters.registry import converts, refuse_if
from refluid.export.onnx.sequences import OnnxLevel
from refluid.export.onnx.symbols import END, OnnxValue


class _Candidates(NamedTuple):
    """Each is [images, classes, candidates]. Padding scores minus infinity."""

    scores: OnnxValue
    # Counted through the whole batch.
    box_ids: OnnxValue

    def at(self, order: OnnxValue) -> "_Candidates":
        return _Candidates(*(each.op("GatherElements", order, axis=-1) for each in self))


def top_k(x: OnnxValue, limit: OnnxValue | int = -1) -> list[OnnxValue]:
    """The greatest along the last axis, all for a negative limit, with ties in their order."""
    count = x.sizes(-1)
    if isinstance(limit, OnnxValue) or limit >= 0:
        count = count.op("Min", limit)
    return x.builder.node("TopK", [x, count], [x.dtype, "int64"])


def true_positions(flags: OnnxValue) -> tuple[OnnxValue, OnnxLevel]:
    """The flat indices of a matrix's true flags, and how many each of its rows has."""
    level = OnnxLevel(flags.cast("int64").reduce("Sum", 1))
    return flags.reshape(-1).op("NonZero").squeeze(0), level


def _planes(boxes: OnnxValue, extra: int) -> list[OnnxValue]:
    """The four corners and the area, each without the last axis."""
    left, top, right, bottom = (each.squeeze(-1) for each in boxes.chunks(4, -1))
    valid = (right < left).op("Or", bottom < top).op("Not")
    area = ((right - left + extra) * (bottom - top + extra)).where(valid, 0)
    return [left, top, right, bottom, area]


def _iou(first: list[OnnxValue], second: list[OnnxValue], extra: int) -> OnnxValue:
    ends = [a.op("Min", b) for a, b in zip(first[2:4], second[2:4])]
    width, height = (end - a.op("Max", b) + extra for end, a, b in zip(ends, first, second))
    across, down = ((second[i] > first[i + 2]).op("Or", second[i + 2] < first[i]) for i in (0, 1))
    shared = width * height
    return (shared / (first[4] + second[4] - shared)).where(across.op("Or", down).op("Not"), 0)


def _any(flags: OnnxValue) -> OnnxValue:
    return flags.cast("int32").reshape(-1).reduce("Sum", 0) > 0


def greedy_nms(
    boxes: OnnxValue, eligible: OnnxValue, threshold: float, decay: float, extra: int, limit: int
) -> OnnxValue:
    """Flags for at most `limit` boxes of each group, which is the last axis of `eligible`."""
    builder, planes = boxes.builder, _planes(boxes, extra)
    positions = eligible.sizes(-1).arange()

    def iteration(*state: OnnxValue) -> list[OnnxValue]:
        _, left, waiting, kept, worst, bound = state
        leader = waiting.cast("int32").op("ArgMax", axis=-1)
        chosen = positions.op("Equal", leader).op("And", waiting)
        overlap = _iou([p.op("GatherElements", leader, axis=-1) for p in planes], planes, extra)
        if decay < 1:
            bound = (bound * decay).where(bound > 0.5, bound)
            worst = overlap = worst.where(overlap < worst, overlap)
        waiting = waiting.op("Xor", chosen).op("And", overlap.op("LessOrEqual", bound))
        running = _any(waiting).op("And", left > 1)
        return [running, left - 1, waiting, kept.op("Or", chosen), worst, bound]

    left = builder.constant(END if limit < 0 else limit, "int64")
    worst = builder.full(eligible.sizes(), -math.inf, boxes.dtype)
    bound = builder.constant(threshold, boxes.dtype)
    running, kept = _any(eligible).op("And", left > 0), eligible.op("Xor", eligible)
    return builder.loop(iteration, [running, left, eligible, kept, worst, bound], 0)[3]


def _candidates(
    scores: OnnxValue, boxes: OnnxValue, threshold: float, ignored: int, limit: int
) -> _Candidates:
    """Each class's best `limit` by falling score, cut to what the fullest class needs."""
    if scores.rank == 3:
        starts = (scores.sizes(0, 1).arange() * scores.sizes(2)).unsqueeze(1, 2)
        stride = scores.builder.integers(1)
    else:
        level, stride = boxes.lod[-1], scores.sizes(1)
        starts = (level.starts.unsqueeze(1) * stride + stride.arange()).unsqueeze(2)
        scores = level.padded(scores, -math.inf).permute(1, 2, 0)
    foreground = scores.sizes(1, 2).arange().op("Equal", ignored).op("Not").unsqueeze(1)
    eligible = (scores > threshold).op("And", foreground if limit else False)
    most = eligible.cast("int64").reduce("Sum", 2).reshape(-1).reduce("Max", 0, keep=True)
    most = most if limit < 0 else most.op("Min", limit)
    best, order = top_k(scores.where(eligible, -math.inf), most.op("Max", 1))
    # Padding points at the row of zeros that `_box_table` appends.
    return _Candidates(best, (order * stride + starts).where(best > -math.inf, -1))


def _box_table(boxes: OnnxValue) -> OnnxValue:
    return boxes.reshape(-1, 4).op("Pad", [0, 0, 1, 0])


def _by_image(x: OnnxValue) -> OnnxValue:
    return x.op("Flatten", axis=1)


def _detections(
    found: _Candidates, table: OnnxValue, picks: OnnxValue, level: OnnxLevel
) -> list[OnnxValue]:
    """The rows and the box indices of the candidates at these flat positions."""
    scores, box_ids = (each.reshape(-1).take(picks) for each in found)
    labels = (picks / found.scores.sizes(2)).op("Mod", found.scores.sizes(1, 2)).cast(table.dtype)
    rows = labels.unsqueeze(1).op("Concat", scores.unsqueeze(1), table.take(box_ids), axis=1)
    return [replace(each, lod=(level,)) for each in (rows, box_ids.unsqueeze(1).cast("int32"))]


@converts()
def multiclass_nms2(
    boxes: OnnxValue,
    scores: OnnxValue,
    *,
    background_label: int,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float,
    nms_eta: float,
    keep_top_k: int,
    normalized: bool,
) -> list[OnnxValue]:
    refuse_if(boxes.shape[-1] not in (4, -1), "on polygons")
    table = _box_table(boxes)
    found = _candidates(scores, boxes, score_threshold, background_label, nms_top_k)
    rule = (nms_threshold, nms_eta, int(not normalized), keep_top_k)
    kept = greedy_nms(table.take(found.box_ids), found.scores > -math.inf, *rule)
    found = found._replace(scores=found.scores.where(kept, -math.inf))
    if scores.rank == 2:
        found = found.at(top_k(-found.box_ids)[1])
    survivors = _by_image(found.scores)
    if keep_top_k >= 0:
        best, order = top_k(survivors, keep_top_k)
        nothing = boxes.builder.full(survivors.sizes(), -math.inf, survivors.dtype)
        survivors = nothing.op("ScatterElements", order, best, axis=1)
    return _detections(found, table, *true_positions(survivors > -math.inf))


@converts()
def multiclass_nms(
    boxes: OnnxValue,
    scores: OnnxValue,
    *,
    background_label: int,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float,
    nms_eta: float,
    keep_top_k: int,
    normalized: bool,
) -> OnnxValue:
    rows, _ = multiclass_nms2(
        boxes,
        scores,
        background_label=background_label,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        nms_threshold=nms_threshold,
        nms_eta=nms_eta,
        keep_top_k=keep_top_k,
        normalized=normalized,
    )
    builder = boxes.builder
    out, lengths = builder.branch(
        rows.sizes(0, 1) > 0,
        lambda: [rows, rows.lod[0].lengths],
        lambda: [builder.constant([[-1]], rows.dtype), builder.integers(1)],
    )
    return replace(out, lod=(OnnxLevel(lengths),))


@converts()
def matrix_nms(
    boxes: OnnxValue,
    scores: OnnxValue,
    *,
    background_label: int,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    normalized: bool,
    use_gaussian: bool,
    gaussian_sigma: float,
) -> list[OnnxValue]:
    table, extra = _box_table(boxes), int(not normalized)
    found = _candidates(scores, boxes, score_threshold, background_label, nms_top_k)
    width = found.scores.sizes(2)

    # A class at a time, since all pairs of all classes need not fit in memory.
    def decays(box_ids: OnnxValue, _previous: OnnxValue) -> list[OnnxValue]:
        count = (box_ids > -1).cast("int64").reduce("Sum", 0, keep=True).op("Max", 1)
        planes = _planes(table.take(box_ids.part(0, 0, count)), extra)
        overlaps = _iou([plane.unsqueeze(1) for plane in planes], planes, extra)
        overlaps = _without_nan(overlaps, 0).op("Trilu", table.builder.constant(1, "int64"))
        worst = overlaps.reduce("Max", 0).unsqueeze(1)
        if use_gaussian:
            factors = ((worst * worst - overlaps * overlaps) * gaussian_sigma).op("Exp")
        else:
            factors = _without_nan((-overlaps + 1) / (-worst + 1), 1)
        return [factors.reduce("Min", 0).op("Pad", [0, width - count])]

    start = table.builder.full(width, 0, table.dtype)
    (factors,) = table.builder.scan(decays, found.box_ids.reshape(-1, width), [start])
    decayed = found.scores * factors.reshape(found.scores.sizes())
    found = found._replace(scores=decayed.where(found.box_ids > -1, -math.inf))
    flat = _by_image(found.scores)
    best, order = top_k(flat, keep_top_k)
    positions, level = true_positions(best > post_threshold)
    picks = order.reshape(-1).take(positions) + level.segment_ids * flat.sizes(1)
    return _detections(found, table, picks, level)


def _without_nan(x: OnnxValue, value: float) -> OnnxValue:
    return x.where(x.op("Equal", x), value)
