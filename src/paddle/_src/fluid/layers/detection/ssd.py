"""The head and the loss of a single-shot detector (SSD)."""

import math
from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.detection.boxes import (
    Sizes,
    bipartite_match,
    box_coder,
    iou_similarity,
    prior_box,
    target_assign,
)
from paddle._src.fluid.layers.losses.basic import smooth_l1, softmax_with_cross_entropy
from paddle._src.fluid.layers.math.reductions import reduce_sum
from paddle._src.fluid.layers.tensor.creation import cast
from paddle._src.fluid.layers.tensor.joining import concat
from paddle._src.fluid.layers.tensor.reshaping import flatten, reshape, shape, transpose
from paddle._src.fluid.layers.tensor.slicing import slice as sliced
from paddle._src.fluid.layers.vision.convolution import conv2d


def multi_box_head(
    inputs: Sequence[Variable],
    image: Variable,
    base_size: int,
    num_classes: int,
    aspect_ratios: Sequence[Sizes] | None,
    min_ratio: int | None = None,
    max_ratio: int | None = None,
    min_sizes: Sequence[Sizes] | None = None,
    max_sizes: Sequence[Sizes] | None = None,
    steps: Sequence[float] | None = None,
    step_w: Sequence[float] | None = None,
    step_h: Sequence[float] | None = None,
    offset: float = 0.5,
    variance: Sequence[float] = [0.1, 0.1, 0.2, 0.2],
    flip: bool = True,
    clip: bool = False,
    kernel_size: int = 1,
    pad: int = 0,
    stride: int = 1,
    name: str | None = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Variable, Variable, Variable, Variable]:
    """Box codes and class logits for the priors of several feature maps, the priors and variances.

    Sizes, ratios and steps have an item for each map. Without sizes, those of three or more maps
    run from `min_ratio` to `max_ratio` percent of `base_size`.

    Args:
        inputs: A list of feature maps, [N, C, H, W].
        num_classes: The number of classes, with the background.
        steps: The side of each map's cells in pixels. `step_w` and `step_h` give the two apart.
        kernel_size, pad, stride: Those of the convolutions that predict the codes and the logits.

    The other arguments are as in `prior_box`.

    Returns:
        For several maps: [N, priors, 4], [N, priors, num_classes], [priors, 4] and [priors, 4].
    """
    if not isinstance(inputs, list | tuple) or not inputs:
        raise ValueError("multi_box_head: inputs must be a list of feature maps")
    count = len(inputs)
    if min_sizes is None and max_sizes is None and count > 2 and min_ratio and max_ratio:
        min_sizes, max_sizes = _spread_sizes(base_size, min_ratio, max_ratio, count)
    if min_sizes is None or max_sizes is None or min(len(min_sizes), len(max_sizes)) < count:
        raise ValueError(f"multi_box_head: give min_sizes and max_sizes for each of {count} inputs")
    given = {"aspect_ratios": aspect_ratios, "steps": steps, "step_w": step_w, "step_h": step_h}
    for argument, items in given.items():
        if items is not None and not (isinstance(items, list | tuple) and len(items) == count):
            raise ValueError(f"multi_box_head: {argument} needs an item for each of {count} inputs")
    cell_sizes = list(zip(steps or step_w or [0.0] * count, steps or step_h or [0.0] * count))

    def predict(features: Variable, channels: int) -> Variable:
        planes = conv2d(features, channels, kernel_size, stride, pad)
        return flatten(transpose(planes, [0, 2, 3, 1]))

    codes, logits, priors = [], [], []
    for index, features in enumerate(inputs):
        priors.append(
            prior_box(
                features,
                image,
                min_sizes[index],
                max_sizes[index],
                aspect_ratios[index] if aspect_ratios else [],
                variance,
                flip,
                clip,
                cell_sizes[index],
                offset,
                min_max_aspect_ratios_order=min_max_aspect_ratios_order,
            )
        )
        per_cell = priors[-1][0].shape[2]
        codes.append(predict(features, per_cell * 4))
        logits.append(predict(features, per_cell * num_classes))
    if count == 1:  # Fluid leaves the results of a single map in these shapes.
        return codes[0], logits[0], *priors[0]
    rows = [(flatten(boxes, 3), flatten(units, 3)) for boxes, units in priors]
    boxes, variances = (_constant(concat(list(parts))) for parts in zip(*rows))
    all_codes = reshape(concat(codes, 1), [0, -1, 4])
    return all_codes, reshape(concat(logits, 1), [0, -1, num_classes]), boxes, variances


def _spread_sizes(base: int, low: int, high: int, count: int) -> tuple[list[float], list[float]]:
    step = math.floor((high - low) / (count - 2))
    if step < 1:
        raise ValueError(f"multi_box_head: max_ratio must exceed min_ratio by at least {count - 2}")
    percents = range(low, high + 1, step)
    return (
        [base * 0.1, *(base * percent / 100 for percent in percents)],
        [base * 0.2, *(base * (percent + step) / 100 for percent in percents)],
    )


def ssd_loss(
    location: Variable,
    confidence: Variable,
    gt_box: Variable,
    gt_label: Variable,
    prior_box: Variable,
    prior_box_var: Variable | None = None,
    background_label: int = 0,
    overlap_threshold: float = 0.5,
    neg_pos_ratio: float = 3.0,
    neg_overlap: float = 0.5,
    loc_loss_weight: float = 1.0,
    conf_loss_weight: float = 1.0,
    match_type: str = "per_prediction",
    mining_type: str = "max_negative",
    normalize: bool = True,
    sample_size: int | None = None,
) -> Variable:
    """The loss of a single-shot detector for each image, [images, 1].

    Priors that match a true box learn its place and class, and the worst of the others learn the
    background.

    Args:
        location: Predicted offsets, [images, priors, 4].
        confidence: Logits, [images, priors, classes].
        gt_box: True corners, [boxes, 4], with a sequence for each image.
        gt_label: Their classes, [boxes, 1], with the same LoD.
        prior_box: The priors' corners, [priors, 4].
        prior_box_var: Their variances, [priors, 4].
        background_label: The class of priors without a match.
        overlap_threshold: The IoU from which "per_prediction" matches a prior.
        neg_pos_ratio: The most background priors that are trained for each matched one.
        neg_overlap: A background prior's best IoU is under this.
        loc_loss_weight: The factor of the boxes' smooth L1 loss.
        conf_loss_weight: The factor of the classes' cross entropy.
        match_type: "bipartite" gives each true box one prior. "per_prediction" adds those that
            overlap it enough.
        mining_type: Must be "max_negative".
        normalize: Divide by the number of matched priors in the batch.
        sample_size: Plays no part in "max_negative" mining.
    """
    layer = LayerHelper("ssd_loss")
    if mining_type != "max_negative":
        raise ValueError(f"ssd_loss: mining_type must be 'max_negative', not {mining_type!r}")
    if len(confidence.shape) != 3:
        raise ValueError(
            f"ssd_loss: confidence must be [images, priors, classes], not {list(confidence.shape)}"
        )
    grid = _constant(sliced(shape(confidence), [0], [0], [2]))
    overlaps = iou_similarity(gt_box, prior_box)
    matches, strengths = bipartite_match(overlaps, match_type, overlap_threshold)
    labels = _constant(reshape(gt_label, [*[0] * (len(gt_label.shape) - 1), -1, 1]))
    logits = flatten(confidence, 2)

    def class_losses(negatives: Variable | None) -> tuple[Any, Variable]:
        classes, weights = target_assign(labels, matches, negatives, background_label)
        return softmax_with_cross_entropy(logits, cast(_rows(classes), "int64")), weights

    negatives, matches = layer.emit(
        "mine_hard_examples",
        ClsLoss=_constant(reshape(class_losses(None)[0], [-1, 0], grid)),
        MatchIndices=matches,
        MatchDist=strengths,
        neg_pos_ratio=neg_pos_ratio,
        neg_dist_threshold=neg_overlap,
        mining_type=mining_type,
        sample_size=sample_size,
    )
    codes = box_coder(prior_box, prior_box_var, gt_box)
    codes, matched = target_assign(codes, matches, mismatch_value=background_label)
    class_loss, trained = class_losses(negatives)
    class_loss, matched = class_loss * _rows(trained), _rows(matched)
    box_loss = smooth_l1(flatten(location, 2), _rows(codes)) * matched
    loss = conf_loss_weight * class_loss + loc_loss_weight * box_loss
    loss = reduce_sum(reshape(loss, [-1, 0], grid), 1, keep_dim=True)
    if not normalize:
        return loss
    # A batch without a match has loss 0, and not the 0 / 0 that would ruin the weights.
    return loss / layer.emit("clip", X=reduce_sum(matched), min=1.0, max=math.inf)


def _constant(x: Variable) -> Variable:
    x.stop_gradient = True
    return x


def _rows(targets: Variable) -> Variable:
    """A row for each prior of each image."""
    return _constant(flatten(targets, 2))
