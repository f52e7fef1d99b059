"""One scale of YOLOv3. `anchors` lists widths and heights in turn, in pixels of the input."""

from collections.abc import Sequence

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.layers.arguments import check_type


@accepts_earlier(["x img_size anchors class_num conf_thresh downsample_ratio name"])
def yolo_box(
    x: Variable,
    img_size: Variable,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> tuple[Variable, Variable]:
    """Each prediction's corners and class scores, in images of (height, width) `img_size`."""
    check_type("yolo_box", "anchors", anchors, list, tuple)
    check_type("yolo_box", "class_num", class_num, int)
    check_type("yolo_box", "conf_thresh", conf_thresh, float)
    return emit(
        "yolo_box",
        name,
        X=x,
        ImgSize=img_size,
        anchors=anchors,
        class_num=class_num,
        conf_thresh=conf_thresh,
        downsample_ratio=downsample_ratio,
        clip_bbox=clip_bbox,
        scale_x_y=scale_x_y,
    )


@accepts_earlier(
    ["x gt_box gt_label anchors anchor_mask class_num ignore_thresh downsample_ratio name"],
    renamed={"gtbox": "gt_box", "gtlabel": "gt_label", "gtscore": "gt_score"},
)
def yolov3_loss(
    x: Variable,
    gt_box: Variable,
    gt_label: Variable,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: Variable | None = None,
    use_label_smooth: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> Variable:
    """Each image's loss. `anchor_mask` picks the anchors that this scale predicts.

    `gt_box` is [images, boxes, 4] of (centre x, centre y, width, height) as fractions of the image,
    padded with zeros. `gt_score` weighs each box.
    """
    check_type("yolov3_loss", "anchors", anchors, list, tuple)
    check_type("yolov3_loss", "anchor_mask", anchor_mask, list, tuple)
    check_type("yolov3_loss", "class_num", class_num, int)
    check_type("yolov3_loss", "ignore_thresh", ignore_thresh, float)
    check_type("yolov3_loss", "use_label_smooth", use_label_smooth, bool)
    return emit(
        "yolov3_loss",
        name,
        X=x,
        GTBox=gt_box,
        GTLabel=gt_label,
        GTScore=gt_score,
        anchors=anchors,
        anchor_mask=anchor_mask,
        class_num=class_num,
        ignore_thresh=ignore_thresh,
        downsample_ratio=downsample_ratio,
        use_label_smooth=use_label_smooth,
        scale_x_y=scale_x_y,
    )
