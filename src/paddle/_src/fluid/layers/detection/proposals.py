"""The layers of two-stage detectors, from anchors to the features of regions.

Boxes are (left, top, right, bottom) in pixels, ends included. `im_info` has a row for each image:
its height and width as the network sees it, and the factor by which it was resized.
"""

from collections.abc import Sequence

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, checked
from paddle._src.fluid.layers.detection.boxes import Sizes

_SINGLE = ("float32",)


def anchor_generator(
    input: Variable,
    anchor_sizes: Sizes | None = None,
    aspect_ratios: Sizes | None = None,
    variance: Sequence[float] = [0.1, 0.1, 0.2, 0.2],
    stride: Sequence[float] | None = None,
    offset: float = 0.5,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """Anchors around each cell of a feature map, and their variances, both [H, W, anchors, 4].

    Args:
        input: [N, C, H, W]. Only its size is used.
        anchor_sizes: The side, in pixels, of a square of each anchor's area.
        aspect_ratios: Heights over widths. A cell has every size of each ratio in turn.
        variance: The four numbers that each anchor gets as its variances.
        stride: The pixels between cells, across and down.
        offset: Where in a cell its anchors are centered, as a fraction.

    >>> features = fluid.data("f", [None, 8, 3, 5])
    >>> anchor_generator(features, [32, 64], [0.5, 1, 2], stride=[16, 16])[0].shape
    (3, 5, 6, 4)
    """
    if not isinstance(stride, list | tuple) or len(stride) != 2:
        raise ValueError(f"anchor_generator: stride must be a width and a height, not {stride!r}")
    return emit(
        "anchor_generator",
        name,
        Input=input,
        anchor_sizes=anchor_sizes,
        aspect_ratios=aspect_ratios,
        variances=variance,
        stride=stride,
        offset=offset,
        stop_gradient=True,
    )


@checked(
    scores=_SINGLE, bbox_deltas=_SINGLE, im_info=WIDE_FLOATS, anchors=_SINGLE, variances=_SINGLE
)
def generate_proposals(
    scores: Variable,
    bbox_deltas: Variable,
    im_info: Variable,
    anchors: Variable,
    variances: Variable,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    name: str | None = None,
    return_rois_num: bool = False,
) -> tuple[Variable, ...]:
    """A sequence of regions [R, 4] for each image, best first, and their scores [R, 1].

    The best anchors are moved by their deltas and clipped, and then suppress one another.

    Args:
        scores: [N, anchors, H, W].
        bbox_deltas: [N, 4 * anchors, H, W], which are multiplied by `variances`.
        im_info: [N, 3]: each image's height and width as it is fed, and the scale of its resizing.
        anchors, variances: From `anchor_generator`.
        pre_nms_top_n, post_nms_top_n: How many an image keeps before and after suppression.
        nms_thresh: The greatest overlap allowed. At 0 all that enter suppression are kept.
        min_size: The shortest side allowed, in pixels before resizing.
        eta: Each kept region multiplies a threshold above 0.5 by this.
        return_rois_num: Also give the row at which each image's regions end, as int64.
    """
    results = emit(
        "generate_proposals",
        name,
        Scores=scores,
        BboxDeltas=bbox_deltas,
        ImInfo=im_info,
        Anchors=anchors,
        Variances=variances,
        pre_nms_topN=pre_nms_top_n,
        post_nms_topN=post_nms_top_n,
        nms_thresh=nms_thresh,
        min_size=min_size,
        eta=eta,
        stop_gradient=True,
    )
    return results if return_rois_num else results[:2]


@checked(multi_rois=WIDE_FLOATS, multi_scores=WIDE_FLOATS)
def collect_fpn_proposals(
    multi_rois: Sequence[Variable],
    multi_scores: Sequence[Variable],
    min_level: int,
    max_level: int,
    post_nms_top_n: int,
    name: str | None = None,
) -> Variable:
    """The `post_nms_top_n` best regions of the whole batch, as a sequence for each image.

    Args:
        multi_rois, multi_scores: What `generate_proposals` gave for each level, from `min_level`.
            Levels past `max_level` are left out.
    """
    count = max_level - min_level + 1
    return emit(
        "collect_fpn_proposals",
        name,
        MultiLevelRois=list(multi_rois[:count]),
        MultiLevelScores=list(multi_scores[:count]),
        post_nms_topN=post_nms_top_n,
        stop_gradient=True,
    )


@checked(fpn_rois=WIDE_FLOATS)
def distribute_fpn_proposals(
    fpn_rois: Variable,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    name: str | None = None,
) -> tuple[list[Variable], Variable]:
    """The regions of each level of a pyramid, and the indices [R, 1] that restore their order.

    A region goes to `floor(log2(sqrt(area) / refer_scale) + refer_level)`, held within `min_level`
    and `max_level`. `gather(concat(levels), indices)` gives `fpn_rois` again.
    """
    return emit(
        "distribute_fpn_proposals",
        name,
        FpnRois=fpn_rois,
        min_level=min_level,
        max_level=max_level,
        refer_level=refer_level,
        refer_scale=refer_scale,
    )


@checked(input=WIDE_FLOATS, rois=WIDE_FLOATS)
def roi_align(
    input: Variable,
    rois: Variable,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    name: str | None = None,
    rois_lod: Variable | None = None,
) -> Variable:
    """Each region as a grid [R, C, pooled_height, pooled_width] of averaged bilinear samples.

    Args:
        input: [N, C, H, W].
        rois: [R, 4], a sequence for each image.
        pooled_height, pooled_width: The size of the grid.
        spatial_scale: The factor from the coordinates of `rois` to those of `input`.
        sampling_ratio: The samples along each side of a bin. Below 1, one for each pixel.
        rois_lod: The N + 1 offsets of the images' regions, in place of a LoD.

    >>> rois = fluid.data("rois", [None, 4], lod_level=1)
    >>> layers.roi_align(fluid.data("x", [None, 8, 20, 20]), rois, 7, 7, 1 / 16).shape
    (-1, 8, 7, 7)
    """
    return emit(
        "roi_align",
        name,
        X=input,
        ROIs=rois,
        RoisLod=rois_lod,
        pooled_height=pooled_height,
        pooled_width=pooled_width,
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
    )


@checked(input=WIDE_FLOATS, im_info=WIDE_FLOATS)
def box_clip(input: Variable, im_info: Variable, name: str | None = None) -> Variable:
    """Cut boxes [R, ..., 4], a sequence for each image, to its size before it was resized.

    A coordinate is held between 0 and `round(size / scale) - 1`, from the image's row of `im_info`.

    Args:
        input: The boxes, as (xmin, ymin, xmax, ymax).
        im_info: [N, 3]: each image's height and width as it is fed, and the scale of its resizing.
    """
    return emit("box_clip", name, Input=input, ImInfo=im_info)


@checked(prior_box=WIDE_FLOATS, target_box=WIDE_FLOATS, box_score=WIDE_FLOATS)
def box_decoder_and_assign(
    prior_box: Variable,
    prior_box_var: Variable,
    target_box: Variable,
    box_score: Variable,
    box_clip: float,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """Each prior's box for every class [R, 4 * classes], and for its best class but 0 [R, 4].

    Args:
        prior_box: [R, 4].
        prior_box_var: [4], which multiplies the deltas.
        target_box: The deltas, [R, 4 * classes].
        box_score: [R, classes].
        box_clip: The greatest logarithm of a box's size over its prior's.
    """
    return emit(
        "box_decoder_and_assign",
        name,
        PriorBox=prior_box,
        PriorBoxVar=prior_box_var,
        TargetBox=target_box,
        BoxScore=box_score,
        box_clip=box_clip,
    )
