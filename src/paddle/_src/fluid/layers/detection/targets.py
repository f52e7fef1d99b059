"""What R-CNNs and RetinaNet train towards.

The true boxes, their classes and `is_crowd` have a sequence for each image. The boxes are in its
pixels before resizing, and `im_info` has its height, width and scale after.
"""

from collections.abc import Sequence

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, checked
from paddle._src.fluid.layers.tensor.indexing import gather
from paddle._src.fluid.layers.tensor.reshaping import reshape

_INT32 = ("int32",)
_ANCHOR_INPUTS = dict.fromkeys(
    ["bbox_pred", "cls_logits", "anchor_box", "anchor_var", "gt_boxes", "im_info"], WIDE_FLOATS
)


def _with_predictions(
    logits: Variable, deltas: Variable, classes: int, assigned: Sequence[Variable]
) -> tuple[Variable, ...]:
    """The operator's outputs, with the predictions of its anchors in place of their indices."""
    located, scored, *targets = assigned
    logits, deltas = reshape(logits, (-1, classes)), reshape(deltas, (-1, 4))
    return gather(logits, scored), gather(deltas, located), *targets


@checked(**_ANCHOR_INPUTS, is_crowd=_INT32)
def rpn_target_assign(
    bbox_pred: Variable,
    cls_logits: Variable,
    anchor_box: Variable,
    anchor_var: Variable,
    gt_boxes: Variable,
    is_crowd: Variable,
    im_info: Variable,
    rpn_batch_size_per_im: int = 256,
    rpn_straddle_thresh: float = 0.0,
    rpn_fg_fraction: float = 0.5,
    rpn_positive_overlap: float = 0.7,
    rpn_negative_overlap: float = 0.3,
    use_random: bool = True,
) -> tuple[Variable, ...]:
    """Sample the anchors that train a region proposal network.

    An anchor is positive if it is some object's best, or overlaps one by `rpn_positive_overlap`.
    It is negative if it overlaps all by less than `rpn_negative_overlap`. Crowds do not count.

    Args:
        bbox_pred, cls_logits: [N, anchors, 4] and [N, anchors, 1].
        anchor_box, anchor_var: [anchors, 4]. The targets are not divided by the variances.
        gt_boxes, is_crowd: The objects' corners [G, 4] and int32 flags, a sequence for each image.
        im_info: [N, 3]: each image's height and width as it is fed, and the scale of its resizing.
        rpn_batch_size_per_im, rpn_fg_fraction: An image's sample, and the most that is positive.
        rpn_straddle_thresh: The pixels by which an anchor may leave the image, or negative for any.
        use_random: Sample at random, or else take the first.

    Returns:
        The logits [S, 1] of the sample, the deltas [P, 4] of its positives, the labels [S, 1],
        and the target deltas and their weights, both [P, 4].
    """
    assigned = emit(
        "rpn_target_assign",
        Anchor=anchor_box,
        GtBoxes=gt_boxes,
        IsCrowd=is_crowd,
        ImInfo=im_info,
        rpn_batch_size_per_im=rpn_batch_size_per_im,
        rpn_straddle_thresh=rpn_straddle_thresh,
        rpn_positive_overlap=rpn_positive_overlap,
        rpn_negative_overlap=rpn_negative_overlap,
        rpn_fg_fraction=rpn_fg_fraction,
        use_random=use_random,
        stop_gradient=True,
    )
    return _with_predictions(cls_logits, bbox_pred, 1, assigned)


@checked(**_ANCHOR_INPUTS, gt_labels=_INT32, is_crowd=_INT32)
def retinanet_target_assign(
    bbox_pred: Variable,
    cls_logits: Variable,
    anchor_box: Variable,
    anchor_var: Variable,
    gt_boxes: Variable,
    gt_labels: Variable,
    is_crowd: Variable,
    im_info: Variable,
    num_classes: int = 1,
    positive_overlap: float = 0.5,
    negative_overlap: float = 0.4,
) -> tuple[Variable, ...]:
    """`rpn_target_assign` with classes, and with every positive and negative anchor.

    Args:
        cls_logits: [N, anchors, num_classes].
        gt_labels: Each object's class, from 1 to `num_classes`.
        positive_overlap, negative_overlap: The IoU that makes an anchor positive, and that below
            which it is negative.

    The other arguments are as in `rpn_target_assign`.

    Returns:
        The five results of `rpn_target_assign`, and one more than each image's positives [N, 1].
    """
    assigned = emit(
        "retinanet_target_assign",
        Anchor=anchor_box,
        GtBoxes=gt_boxes,
        GtLabels=gt_labels,
        IsCrowd=is_crowd,
        ImInfo=im_info,
        positive_overlap=positive_overlap,
        negative_overlap=negative_overlap,
        stop_gradient=True,
    )
    return _with_predictions(cls_logits, bbox_pred, num_classes, assigned)


@checked(x=WIDE_FLOATS, label=_INT32, fg_num=_INT32)
def sigmoid_focal_loss(
    x: Variable, label: Variable, fg_num: Variable, gamma: float = 2.0, alpha: float = 0.25
) -> Variable:
    """`-a * (1 - p) ** gamma * log(p) / max(fg_num, 1)` for each logit.

    For a row's own class, p is `sigmoid(x)` and a is `alpha`. For others they are 1 minus those.

    Args:
        x: [rows, classes].
        label: [rows, 1]: a class counted from 1, 0 for the background, or -1 for no loss.
        fg_num: [1], the number of positives in the batch.
    """
    return emit("sigmoid_focal_loss", X=x, Label=label, FgNum=fg_num, gamma=gamma, alpha=alpha)


@checked(rpn_rois=WIDE_FLOATS, gt_classes=_INT32, is_crowd=_INT32)
def generate_proposal_labels(
    rpn_rois: Variable,
    gt_classes: Variable,
    is_crowd: Variable,
    gt_boxes: Variable,
    im_info: Variable,
    batch_size_per_im: int = 256,
    fg_fraction: float = 0.25,
    fg_thresh: float = 0.25,
    bg_thresh_hi: float = 0.5,
    bg_thresh_lo: float = 0.0,
    bbox_reg_weights: Sequence[float] = [0.1, 0.1, 0.2, 0.2],
    class_nums: int | None = None,
    use_random: bool = True,
    is_cls_agnostic: bool = False,
    is_cascade_rcnn: bool = False,
) -> tuple[Variable, ...]:
    """Sample the regions that train an R-CNN's head, from the true boxes and `rpn_rois`.

    Args:
        gt_boxes, gt_classes, is_crowd: The objects' corners [G, 4], classes and flags, a sequence
            for each image.
        im_info: [N, 3]: each image's height and width as it is fed, and the scale of its resizing.
        batch_size_per_im, fg_fraction: An image's sample, and the most that is foreground.
        fg_thresh: The overlap with an object from which a region is foreground.
        bg_thresh_hi, bg_thresh_lo: The range of overlaps in which any other is background.
        bbox_reg_weights: What the target deltas are divided by.
        class_nums: The number of classes, with the background. It must be given.
        use_random: Sample at random, or else take the first.
        is_cls_agnostic: Put every target in the columns of class 1.
        is_cascade_rcnn: `rpn_rois` begins with the true boxes, and is not thinned out.

    Returns:
        The regions [R, 4], their classes [R, 1], and the target deltas with their inside and
        outside weights, each [R, 4 * class_nums].
    """
    return emit(
        "generate_proposal_labels",
        RpnRois=rpn_rois,
        GtClasses=gt_classes,
        IsCrowd=is_crowd,
        GtBoxes=gt_boxes,
        ImInfo=im_info,
        batch_size_per_im=batch_size_per_im,
        fg_fraction=fg_fraction,
        fg_thresh=fg_thresh,
        bg_thresh_hi=bg_thresh_hi,
        bg_thresh_lo=bg_thresh_lo,
        bbox_reg_weights=bbox_reg_weights,
        class_nums=class_nums,
        use_random=use_random,
        is_cascade_rcnn=is_cascade_rcnn,
        is_cls_agnostic=is_cls_agnostic,
        stop_gradient=True,
    )


def generate_mask_labels(
    im_info: Variable,
    gt_classes: Variable,
    is_crowd: Variable,
    gt_segms: Variable,
    rois: Variable,
    labels_int32: Variable,
    num_classes: int,
    resolution: int,
) -> tuple[Variable, Variable, Variable]:
    """The masks that train Mask R-CNN: for each foreground region, that of its nearest object.

    Args:
        im_info, gt_classes, is_crowd: As they were given to `generate_proposal_labels`.
        gt_segms: Points [P, 2] with three LoD levels: each image's objects, each object's polygons
            and each polygon's points.
        rois, labels_int32: From `generate_proposal_labels`.
        num_classes, resolution: The number of classes with the background, and the side of a mask.

    Returns:
        The regions [R, 4], their indices within their images [R, 1], and the masks
        [R, num_classes * resolution ** 2], which are -1 outside each region's class.
    """
    return emit(
        "generate_mask_labels",
        ImInfo=im_info,
        GtClasses=gt_classes,
        IsCrowd=is_crowd,
        GtSegms=gt_segms,
        Rois=rois,
        LabelsInt32=labels_int32,
        num_classes=num_classes,
        resolution=resolution,
        stop_gradient=True,
    )
