"""Rules for detection. PaddlePaddle 2 passes the number of boxes of each image, not a LoD."""

from typing import Any

from refluid.formats.paddle2.rewriter import Results, Rewriter, Var, translates
from refluid.ir import VarType

_NMS_ATTRIBUTES = (
    *("background_label", "gaussian_sigma", "keep_top_k", "nms_eta", "nms_threshold", "nms_top_k"),
    *("normalized", "post_threshold", "score_threshold", "use_gaussian"),
)


def _with_lod(op: Rewriter, rows: Var, counts: Var | None) -> Var:
    if counts is None:
        return rows
    ends = op.emit("cumsum", X=op.cast(counts, VarType.INT32))
    return op.emit("lod_reset", X=rows, Y=op.emit("concat", X=[op.constant(0), ends]))


def _counts(op: Rewriter, rows: Var) -> Var:
    column = op.emit("slice", Input=rows, axes=[1], starts=[0], ends=[1])
    ones = op.emit("fill_any_like", X=column, value=1.0)
    return op.cast(op.reshape(op.emit("sequence_pool", X=ones, pooltype="SUM"), -1), VarType.INT32)


def _counted(op: Rewriter, slot: str, rows: list[Var], others: dict[str, Any]) -> Results:
    """Add the counts of `rows` to the results, if the operator has an output for them."""
    wanted = op.desc.outputs.get(slot)
    return others | ({slot: [_counts(op, each) for each in rows]} if wanted else {})


@translates("matrix_nms", "multiclass_nms3")
def _suppression(op: Rewriter) -> Results:
    boxes, scores, counts = op.input("BBoxes"), op.input("Scores"), op.optional("RoisNum")
    boxes = _with_lod(op, boxes, counts) if scores.rank == 2 else boxes
    found = {"Out": op.temporary(boxes.dtype), "Index": op.temporary(VarType.INT32)}
    matrix = op.type == "matrix_nms"
    kind = op.type if matrix else "multiclass_nms2"
    op.append(kind, found, BBoxes=boxes, Scores=scores, **op.rest(*_NMS_ATTRIBUTES))
    return _counted(op, "RoisNum" if matrix else "NmsRoisNum", [found["Out"]], found)


@translates("psroi_pool", "roi_align", "roi_pool")
def _region_pooling(op: Rewriter) -> None:
    op.set_input("ROIs", _with_lod(op, op.input("ROIs"), op.optional("RoisNum")))


@translates("generate_proposals", "generate_proposals_v2")
def _proposals(op: Rewriter) -> Results:
    if op.type == "generate_proposals":
        info = op.input("ImInfo")
    else:
        info = op.emit("pad", X=op.input("ImShape"), paddings=[0, 0, 0, 1], pad_value=1.0)
    inputs = {slot: op.input(slot) for slot in ("Scores", "BboxDeltas", "Anchors", "Variances")}
    attrs = op.rest(
        "eta", "min_size", "nms_thresh", "pixel_offset", "post_nms_topN", "pre_nms_topN"
    )
    found = {slot: op.temporary(inputs["Scores"].dtype) for slot in ("RpnRois", "RpnRoiProbs")}
    op.append("generate_proposals", found, ImInfo=info, **inputs, **attrs)
    return _counted(op, "RpnRoisNum", [found["RpnRois"]], found)


@translates()
def distribute_fpn_proposals(op: Rewriter) -> Results:
    regions = _with_lod(op, op.input("FpnRois"), op.optional("RoisNum"))
    levels = [op.temporary(regions.dtype) for _ in op.desc.outputs["MultiFpnRois"]]
    found = {"MultiFpnRois": levels, "RestoreIndex": op.temporary(VarType.INT32)}
    attrs = op.rest("max_level", "min_level", "pixel_offset", "refer_level", "refer_scale")
    op.append(op.type, found, FpnRois=regions, **attrs)
    return _counted(op, "MultiLevelRoIsNum", levels, found)


@translates()
def collect_fpn_proposals(op: Rewriter) -> Results:
    levels = op.inputs("MultiLevelRois")
    if counts := op.inputs("MultiLevelRoIsNum"):
        levels = [_with_lod(op, *pair) for pair in zip(levels, counts, strict=True)]
    found = {"FpnRois": op.temporary(levels[0].dtype)}
    scores, attrs = op.inputs("MultiLevelScores"), op.rest("post_nms_topN")
    op.append(op.type, found, MultiLevelRois=levels, MultiLevelScores=scores, **attrs)
    return _counted(op, "RoisNum", [found["FpnRois"]], found)


@translates()
def yolo_box(op: Rewriter) -> None:
    """Fluid measured both axes by the grid's height."""
    op.attrs["square_grid"] = False


@translates()
def nms(op: Rewriter) -> Var:
    """The boxes come best first."""
    boxes = op.input("Boxes")
    scores = op.scale(op.cast(op.arange(op.sizes(boxes, [0])[0]), boxes.dtype), -1)
    found = {"Out": op.temporary(boxes.dtype), "Index": op.temporary(VarType.INT32)}
    op.append(
        "multiclass_nms2",
        found,
        BBoxes=op.reshape(boxes, 1, -1, 4),
        Scores=op.reshape(scores, 1, 1, -1),
        nms_threshold=op.attr("iou_threshold", 1.0),
        score_threshold=-3e38,
        **dict.fromkeys(("background_label", "keep_top_k", "nms_top_k"), -1),
    )
    return op.cast(op.reshape(found["Index"], -1), VarType.INT64)
