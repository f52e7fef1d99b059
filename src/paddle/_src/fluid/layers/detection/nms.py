"""Detections and their score. A detection is a row of a class, a score and four corners."""

from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, check_dtype, check_type, checked
from paddle._src.fluid.layers.detection.boxes import box_coder
from paddle._src.fluid.layers.math.activations import softmax
from paddle._src.fluid.layers.tensor.reshaping import transpose


def multiclass_nms(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    name: str | None = None,
) -> Variable:
    """Each image's best boxes that overlap no better one of their class.

    Args:
        bboxes: [images, boxes, 4], as (xmin, ymin, xmax, ymax). Or [rows, classes, 4], with a
            sequence for each image.
        scores: [images, classes, boxes], or for the second form [rows, classes].
        score_threshold: Only boxes that score more take part.
        nms_top_k: How many of each class take part, or -1 for all.
        keep_top_k: How many an image keeps in the end, or -1 for all.
        nms_threshold: A box is dropped if its IoU with a kept one is greater.
        normalized: If False, coordinates are pixels, and a side is `max - min + 1` long.
        nms_eta: If under 1, it multiplies a threshold above 0.5 after each kept box.
        background_label: A class to skip, or -1 for none.
        name: A prefix for the names of the variables that it creates.

    Returns:
        Rows of (class, score, xmin, ymin, xmax, ymax), with a sequence for each image, or [[-1]] if
        no image has any.

    >>> boxes = layers.assign(np.float32([[[0, 0, 4, 4], [0, 0, 4, 3]]]))
    >>> scores = layers.assign(np.float32([[[0.5, 0.75]]]))
    >>> y = layers.multiclass_nms(boxes, scores, 0.1, -1, -1, background_label=-1)
    >>> [out] = fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y], return_numpy=False)
    >>> np.array(out).tolist()
    [[0.0, 0.75, 0.0, 0.0, 4.0, 3.0]]
    """
    layer = LayerHelper("multiclass_nms", name=name)
    options = _suppression(score_threshold, nms_top_k, keep_top_k, nms_threshold, nms_eta)
    options |= {"normalized": normalized, "background_label": background_label}
    check_dtype(layer.layer_type, "bboxes", bboxes, ("float32", "float64"))
    check_dtype(layer.layer_type, "scores", scores, ("float32", "float64"))
    for argument, kind in zip(options, (float, int, int, float, float, bool, int), strict=True):
        check_type(layer.layer_type, argument, options[argument], kind)
    return layer.emit("multiclass_nms", BBoxes=bboxes, Scores=scores, stop_gradient=True, **options)


def multiclass_nms2(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    return_index: bool = False,
    name: str | None = None,
) -> Variable | tuple[Variable, Variable]:
    """`multiclass_nms` that may give no rows, and with `return_index` each box's place."""
    options = _suppression(score_threshold, nms_top_k, keep_top_k, nms_threshold, nms_eta)
    options |= {"normalized": normalized, "background_label": background_label}
    found, index = LayerHelper("multiclass_nms2", name=name).emit(
        "multiclass_nms2", BBoxes=bboxes, Scores=scores, stop_gradient=True, **options
    )
    return (found, index) if return_index else found


def detection_output(
    loc: Variable,
    scores: Variable,
    prior_box: Variable,
    prior_box_var: Variable,
    background_label: int = 0,
    nms_threshold: float = 0.3,
    nms_top_k: int = 400,
    keep_top_k: int = 200,
    score_threshold: float = 0.01,
    nms_eta: float = 1.0,
    return_index: bool = False,
) -> Variable | tuple[Variable, Variable]:
    """The detections of a single-shot detector, from the outputs of `multi_box_head`.

    It decodes the boxes, takes the softmax of the scores and applies `multiclass_nms`.

    Args:
        loc: Offsets from the priors, [images, priors, 4].
        scores: Logits, [images, priors, classes].
        prior_box: The priors' corners, [priors, 4].
        prior_box_var: Their variances, [priors, 4].
        background_label, nms_threshold: As in `multiclass_nms`.
        nms_top_k, keep_top_k: As in `multiclass_nms`.
        score_threshold, nms_eta: As in `multiclass_nms`.
        return_index: Also return the index of each detection's box.

    Returns:
        Rows of (class, score, xmin, ymin, xmax, ymax), with a sequence for each image.
    """
    layer = LayerHelper("detection_output")
    boxes = box_coder(prior_box, prior_box_var, loc, "decode_center_size")
    chances = transpose(softmax(scores), [0, 2, 1])
    chances.stop_gradient = True
    return layer.emit(
        "multiclass_nms2" if return_index else "multiclass_nms",
        BBoxes=boxes,
        Scores=chances,
        background_label=background_label,
        stop_gradient=True,
        **_suppression(score_threshold, nms_top_k, keep_top_k, nms_threshold, nms_eta),
    )


@checked(
    bboxes=WIDE_FLOATS,
    scores=WIDE_FLOATS,
    score_threshold=(float,),
    post_threshold=(float,),
    nms_top_k=(int,),
    keep_top_k=(int,),
    use_gaussian=(bool,),
    gaussian_sigma=(float,),
    background_label=(int,),
    normalized=(bool,),
)
def matrix_nms(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    name: str | None = None,
) -> Variable | tuple[Variable, Variable]:
    """Each image's detections, best first, with scores lowered by better boxes of their class.

    A score is multiplied by the least `f(overlap) / f(worst)` over the better boxes, where `worst`
    is that box's own greatest overlap with a better one. `f(x)` is `1 - x`, or with `use_gaussian`
    `exp(-gaussian_sigma * x ** 2)`.

    Args:
        bboxes, scores: [images, boxes, 4] and [images, classes, boxes].
        score_threshold, post_threshold: What a score must exceed, before and after.
        nms_top_k, keep_top_k: How many a class keeps before, and an image after, or -1 for all.
        background_label: A class to skip, or -1 for none.
        normalized: False if the boxes count pixels, ends included.
        return_index: Also give each box's place in the batch.
    """
    found, index = LayerHelper("matrix_nms", name=name).emit(
        "matrix_nms",
        BBoxes=bboxes,
        Scores=scores,
        background_label=background_label,
        score_threshold=score_threshold,
        post_threshold=post_threshold,
        nms_top_k=nms_top_k,
        gaussian_sigma=gaussian_sigma,
        use_gaussian=use_gaussian,
        keep_top_k=keep_top_k,
        normalized=normalized,
        stop_gradient=True,
    )
    return (found, index) if return_index else found


@checked(bboxes=(list,), scores=(list,), anchors=(list,))
@checked(bboxes=WIDE_FLOATS, scores=WIDE_FLOATS, anchors=WIDE_FLOATS, im_info=WIDE_FLOATS)
def retinanet_detection_output(
    bboxes: list[Variable],
    scores: list[Variable],
    anchors: list[Variable],
    im_info: Variable,
    score_threshold: float = 0.05,
    nms_top_k: int = 1000,
    keep_top_k: int = 100,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
) -> Variable:
    """RetinaNet's detections, best first, in each image's pixels before resizing.

    Args:
        bboxes, scores, anchors: For each level, deltas [N, A, 4], probabilities [N, A, classes]
            and anchors [A, 4]. The detections count classes from 1.
        im_info: Each image's height, width and scale.
        score_threshold: What a score must exceed, on all levels but the last.
        nms_top_k, keep_top_k: How many a level keeps before suppression, and an image after.
        nms_threshold: The greatest overlap allowed within a class.
        nms_eta: Each kept box multiplies a threshold above 0.5 by this.
    """
    return LayerHelper("retinanet_detection_output").emit(
        "retinanet_detection_output",
        BBoxes=bboxes,
        Scores=scores,
        Anchors=anchors,
        ImInfo=im_info,
        stop_gradient=True,
        **_suppression(score_threshold, nms_top_k, keep_top_k, nms_threshold, nms_eta),
    )


def _suppression(*settings: float) -> dict[str, Any]:
    names = "score_threshold", "nms_top_k", "keep_top_k", "nms_threshold", "nms_eta"
    return dict(zip(names, settings, strict=True))


def detection_map(
    detect_res: Variable,
    label: Variable,
    class_num: int,
    background_label: int = 0,
    overlap_threshold: float = 0.3,
    evaluate_difficult: bool = True,
    has_state: Variable | None = None,
    input_states: Sequence[Variable] | None = None,
    out_states: Sequence[Variable] | None = None,
    ap_version: str = "integral",
) -> Variable:
    """The mean average precision of detections, whose corners are fractions of the image.

    A row of `label` is a class, optionally whether the box is difficult, and four corners. Every
    class that has a true box counts, so `background_label` has no effect.

    Args:
        detect_res: Rows of (class, score, four corners), a sequence for each image.
        class_num: The number of classes.
        overlap_threshold: The IoU with a true box that makes a detection right.
        evaluate_difficult: Count the true boxes that are marked difficult.
        has_state, input_states: If the first is not 0, the three tallies of earlier batches count
            too. `metrics.DetectionMAP` keeps them.
        out_states: Three variables for the new tallies.
        ap_version: "integral" for the area under the precision curve, or "11point".
    """
    layer = LayerHelper("detection_map")
    score = layer.create_variable_for_type_inference("float32")
    states = dict(zip(("PosCount", "TruePos", "FalsePos"), input_states or ()))
    states |= zip(("AccumPosCount", "AccumTruePos", "AccumFalsePos"), out_states or ())
    layer.emit(
        "detection_map",
        DetectRes=detect_res,
        Label=label,
        HasState=has_state,
        MAP=score,
        class_num=class_num,
        overlap_threshold=overlap_threshold,
        evaluate_difficult=evaluate_difficult,
        ap_type=ap_version,
        **states,
    )
    return score
