"""Making, comparing and matching boxes, whose corners are (left, top, right, bottom)."""

from collections.abc import Sequence

from paddle._src.fluid.framework import Variable, as_list
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, check_type, checked
from paddle._src.fluid.layers.spellings import accepts_2018

Sizes = float | Sequence[float]


@checked(input=(*WIDE_FLOATS, "int8", "uint8"))
def prior_box(
    input: Variable,
    image: Variable,
    min_sizes: Sizes,
    max_sizes: Sizes | None = None,
    aspect_ratios: Sizes = [1.0],  # noqa: B006
    variance: Sequence[float] = [0.1, 0.1, 0.2, 0.2],
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = [0.0, 0.0],
    offset: float = 0.5,
    name: str | None = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Variable, Variable]:
    """Boxes around each cell of `input`, as fractions of `image`, and their variances.

    A cell has a box for each min size and aspect ratio, and a square for each max size.

    Args:
        input: A feature map, [N, C, H, W]. Only its size is read.
        image: The images, [N, C, height, width]. Only their size is read.
        min_sizes: Sides in pixels. With ratio r, a box is `size * sqrt(r)` by `size / sqrt(r)`.
        max_sizes: One for each min size. The square's side is `sqrt(min_size * max_size)`.
        aspect_ratios: Widths over heights. 1 is always among them.
        variance: The four numbers that each box gets as its variances.
        flip: Add the reciprocal of each ratio.
        clip: Bound the corners by 0 and 1.
        steps: A cell's width and height in pixels. Zeros mean the image's size over the map's.
        offset: Where in its cell a box is centered.
        name: A prefix for the names of the variables that it creates.
        min_max_aspect_ratios_order: Put the max size's square before the other ratios, as Caffe
            does.

    Returns:
        Corners and variances, both [H, W, boxes in a cell, 4].

    >>> features, image = fluid.data("f", [None, 8, 3, 5]), fluid.data("i", [None, 3, 30, 50])
    >>> prior_box(features, image, 10, [20], [2], flip=True)[0].shape
    (3, 5, 4, 4)
    """
    if not isinstance(steps, list | tuple) or len(steps) != 2:
        raise ValueError(f"prior_box: steps must be a width and a height, not {steps!r}")
    largest = as_list(max_sizes)
    return emit(
        "prior_box",
        name,
        Input=input,
        Image=image,
        min_sizes=min_sizes,
        max_sizes=largest if largest and largest[0] > 0 else None,
        aspect_ratios=aspect_ratios,
        variances=variance,
        flip=flip,
        clip=clip,
        step_w=steps[0],
        step_h=steps[1],
        offset=offset,
        min_max_aspect_ratios_order=min_max_aspect_ratios_order,
        stop_gradient=True,
    )


@accepts_2018("x y name")
def iou_similarity(
    x: Variable, y: Variable, box_normalized: bool = True, name: str | None = None
) -> Variable:
    """The intersection over union of each box of `x` with each box of `y`.

    Args:
        x, y: [N, 4] and [M, 4], as (xmin, ymin, xmax, ymax). They give [N, M], with the LoD of `x`.
        box_normalized: If False, coordinates are pixels, and a side is `max - min + 1` long.

    >>> boxes = layers.assign(np.float32([[0, 0, 2, 2], [0, 0, 2, 1]]))
    >>> y = layers.iou_similarity(boxes, boxes)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [[1.0, 0.5], [0.5, 1.0]]
    """
    return emit("iou_similarity", name, X=x, Y=y, box_normalized=box_normalized)


def box_coder(
    prior_box: Variable,
    prior_box_var: Variable | Sequence[float] | None,
    target_box: Variable,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    name: str | None = None,
    axis: int = 0,
) -> Variable:
    """Encode each target as a shift and a log scale of each prior, or decode such codes.

    `prior_box_var` holds the units of the codes: a row for each prior, four numbers, or None.

        shift = (target center - prior center) / prior size / units[:2]
        scale = log(target size / prior size) / units[2:]

    Args:
        prior_box: [priors, 4], as (xmin, ymin, xmax, ymax).
        target_box: Boxes [N, 4] to encode, or codes [N, priors, 4] to decode. Either gives
            [N, priors, 4].
        code_type: "encode_center_size" or "decode_center_size".
        box_normalized: If False, coordinates are pixels, and a side is `max - min + 1` long.
        axis: With 1, the codes to decode and the result are [priors, N, 4].

    >>> priors, boxes = fluid.data("priors", [10, 4]), fluid.data("boxes", [3, 4])
    >>> layers.box_coder(priors, [0.1, 0.1, 0.2, 0.2], boxes).shape
    (3, 10, 4)
    """
    check_type("box_coder", "prior_box_var", prior_box_var, Variable, list, tuple, type(None))
    units = {"PriorBoxVar" if isinstance(prior_box_var, Variable) else "variance": prior_box_var}
    options = {"code_type": code_type, "box_normalized": box_normalized, "axis": axis}
    return emit("box_coder", name, PriorBox=prior_box, TargetBox=target_box, **units, **options)


def bipartite_match(
    dist_matrix: Variable,
    match_type: str | None = None,
    dist_threshold: float | None = None,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """Pair each sequence's rows with columns, most similar first.

    It gives each column's row or -1, and their similarity. With "per_prediction", each column that
    is left takes its most similar row, if that reaches `dist_threshold`.

    Args:
        dist_matrix: Similarities [true boxes, priors], a sequence for each image. Without a LoD it
            is one image. Both results are [images, priors].
        match_type: "bipartite", the default, or "per_prediction", where the threshold is 0.5 by
            default.

    >>> y, _ = layers.bipartite_match(layers.assign(np.float32([[0.1, 0.9, 0.6], [0.2, 0.8, 0.3]])))
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [[-1, 0, 1]]
    """
    options = {"match_type": match_type, "dist_threshold": dist_threshold}
    return emit("bipartite_match", name, DistMat=dist_matrix, **options)


def target_assign(
    input: Variable,
    matched_indices: Variable,
    negative_indices: Variable | None = None,
    mismatch_value: int | None = None,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """Each prior's matched row of `input` or `mismatch_value`, and its weight in a loss.

    The weight is 1 for matched and negative priors, and 0 for the others.

    Args:
        input: [true boxes, priors or 1, K], a sequence for each image. The results are
            [images, priors, K] and [images, priors, 1].
        matched_indices: [images, priors], as `bipartite_match` gives them.
        negative_indices: The numbers of each image's negative priors, as sequences.
    """
    indices = {"MatchIndices": matched_indices, "NegIndices": negative_indices}
    return emit("target_assign", name, X=input, **indices, mismatch_value=mismatch_value)


def roi_pool(
    input: Variable,
    rois: Variable,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    rois_lod: Variable | None = None,
) -> Variable:
    """Max-pool each region to a grid, as [regions, C, pooled_height, pooled_width].

    Args:
        input: [N, C, H, W].
        rois: [regions, 4] as (x1, y1, x2, y2), a sequence for each image.
        pooled_height, pooled_width: The size of the grid.
        spatial_scale: The factor from the coordinates of `rois` to pixels of `input`, which are
            then rounded.
        rois_lod: The N + 1 offsets of the images' regions, in place of a LoD.

    >>> rois = fluid.data("rois", [None, 4], lod_level=1)
    >>> layers.roi_pool(fluid.data("x", [None, 8, 20, 20]), rois, 7, 7, 1 / 16).shape
    (-1, 8, 7, 7)
    """
    grid = {"pooled_height": pooled_height, "pooled_width": pooled_width}
    return emit(
        "roi_pool", None, X=input, ROIs=rois, RoisLod=rois_lod, spatial_scale=spatial_scale, **grid
    )
