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
    """Decode one scale of a YOLOv3 head into boxes and class scores.

    Args:
        x: [images, A * (5 + class_num), H, W], for A anchors.
        img_size: The int32 (height, width) of each image, [images, 2].
        anchors: The width and height of each anchor in pixels, in one flat list.
        class_num: The number of classes.
        conf_thresh: A prediction whose objectness is under this gives zeros.
        downsample_ratio: The size of the network's input over that of `x`.
        clip_bbox: Keep the corners inside the image.
        name: A prefix for the names of the variables that it creates.
        scale_x_y: Stretches the offset of a center about the middle of its cell.

    Returns:
        Corners in pixels, [images, A * H * W, 4], and scores, [images, A * H * W, class_num].

    >>> x, sizes = fluid.data("x", [1, 2 * 8, 4, 4]), fluid.data("sizes", [1, 2], "int32")
    >>> [each.shape for each in layers.yolo_box(x, sizes, [10, 13, 16, 30], 3, 0.01, 32)]
    [(1, 32, 4), (1, 32, 3)]
    """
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
    """The loss of one scale of a YOLOv3 head for each image, [images].

    Args:
        x: [images, len(anchor_mask) * (5 + class_num), H, W].
        gt_box: [images, boxes, 4] of (center x, center y, width, height) as fractions of the image,
            padded with zeros.
        gt_label: int32 classes, [images, boxes].
        anchors: The width and height of the anchors of all scales, in one flat list.
        anchor_mask: The indices of the anchors that this scale predicts.
        class_num: The number of classes.
        ignore_thresh: An unmatched prediction whose IoU with a true box is greater has no
            objectness loss.
        downsample_ratio: The size of the network's input over that of `x`.
        gt_score: The weight of each box, [images, boxes], by default 1.
        use_label_smooth: Move the class targets slightly away from 0 and 1.
        name: A prefix for the names of the variables that it creates.
        scale_x_y: As in `yolo_box`.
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
