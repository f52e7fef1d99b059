"""Layers of detectors that find text as quadrilaterals, such as EAST and FOTS."""

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, checked


@checked(input=WIDE_FLOATS)
def polygon_box_transform(input: Variable, name: str | None = None) -> Variable:
    """Turn offsets into places: `4 * (column, row) - (x, y)`.

    Args:
        input: [N, 2 * vertices, H, W], with an x and then a y for each vertex.
    """
    return emit("polygon_box_transform", name, Input=input)


@checked(
    bboxes=WIDE_FLOATS,
    scores=WIDE_FLOATS,
    score_threshold=(float,),
    nms_top_k=(int,),
    keep_top_k=(int,),
    nms_threshold=(float,),
    normalized=(bool,),
    nms_eta=(float,),
    background_label=(int,),
)
def locality_aware_nms(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = -1,
    name: str | None = None,
) -> Variable:
    """`multiclass_nms` for one class, after merging consecutive boxes that overlap.

    A merged box is the mean of its members, weighted by their scores, and has their summed score.

    Args:
        bboxes: [N, M, 4], or polygons as [N, M, 8], 16, 24 or 32.
        scores: [N, 1, M].
        nms_threshold: The overlap above which boxes are merged, and then suppressed.

    The other arguments are as in `multiclass_nms`.
    """
    assert len(scores.shape) == 3, f"scores must be [N, 1, M], not {list(scores.shape)}"
    assert scores.shape[1] == 1, f"locality_aware_nms takes one class, not {scores.shape[1]}"
    return emit(
        "locality_aware_nms",
        name,
        BBoxes=bboxes,
        Scores=scores,
        background_label=background_label,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        nms_threshold=nms_threshold,
        nms_eta=nms_eta,
        keep_top_k=keep_top_k,
        normalized=normalized,
        stop_gradient=True,
    )


@checked(
    input=WIDE_FLOATS,
    rois=WIDE_FLOATS,
    transformed_height=(int,),
    transformed_width=(int,),
    spatial_scale=(float,),
)
def roi_perspective_transform(
    input: Variable,
    rois: Variable,
    transformed_height: int,
    transformed_width: int,
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> tuple[Variable, Variable, Variable]:
    """Straighten quadrilaterals into strips of one height, which keep their proportions.

    Args:
        input: [N, C, H, W].
        rois: A sequence an image of four (x, y), clockwise from the top left.
        transformed_height, transformed_width: The size of each strip, with the zeros that fill it
            up.
        spatial_scale: The size of the input over that of the image in which `rois` are measured.

    Returns:
        The strips [regions, C, height, width], an int32 mask [regions, 1, height, width] of the
        pixels that were filled, and the matrices [regions, 9] that take a strip to the input.
    """
    return emit(
        "roi_perspective_transform",
        name,
        X=input,
        ROIs=rois,
        transformed_height=transformed_height,
        transformed_width=transformed_width,
        spatial_scale=spatial_scale,
    )
