"""The layers of a single-shot detector."""

from collections.abc import Sequence
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable, as_list
from paddle._src.fluid.framework.emit import emit
from paddle._src.v2.builder import NetworkBuilder
from paddle._src.v2.config_base import Layer, new_layer
from paddle._src.v2.layer.costs import new_cost
from paddle._src.v2.layer.images import image_shape

__all__ = ["detection_output", "multibox_loss", "priorbox"]


def priorbox(
    input: Layer,
    image: Layer,
    aspect_ratio: Sequence[float],
    variance: Sequence[float],
    min_size: Sequence[float],
    max_size: Sequence[float] = (),
    name: str | None = None,
) -> Layer:
    """One row for the whole batch: the corners and variances of the boxes around each cell.

    Corners are fractions of the image, clipped to [0, 1].

    Args:
        input: The feature map, whose pixels are the cells.
        image: The network's input, which gives the size in pixels.
        aspect_ratio: Each ratio but 1 adds a box and its flipped twin, for each `min_size`.
        variance: Four numbers, which scale the offsets from every box.
        min_size: The sides of square boxes, in pixels.
        max_size: For each `min_size`, adds a square of side `sqrt(min_size * max_size)`.
    """
    cells, pixels = image_shape(input), image_shape(image)
    shapes = 1 + 2 * sum(ratio != 1 for ratio in aspect_ratio)
    per_cell = shapes * len(min_size) + len(max_size)
    layer = new_layer("priorbox", name, [input, image], cells[1] * cells[2] * per_cell * 8)
    layer.num_filters, layer.level = per_cell * 4, 0

    def lower(at: NetworkBuilder) -> Variable:
        boxes_and_variances = layers.prior_box(
            at.image(input, cells),
            at.image(image, pixels),
            list(min_size),
            list(max_size) or None,
            list(aspect_ratio) or [1.0],
            list(variance),
            flip=True,
            clip=True,
            min_max_aspect_ratios_order=True,
        )
        return layers.reshape(layers.concat(list(boxes_and_variances), 3), [1, layer.size])

    return layer.define(lower)


def _by_prior(at: NetworkBuilder, maps: Any, width: int) -> Variable:
    """The predictions of several feature maps as [images, priors, width]."""
    parts = []
    for each in as_list(maps):
        by_cell = layers.transpose(at.image(each, image_shape(each)), [0, 2, 3, 1])
        parts.append(layers.reshape(by_cell, [-1, each.size // width, width]))
    return layers.concat(parts, 1)


def multibox_loss(
    input_loc: Any,
    input_conf: Any,
    priorbox: Layer,
    label: Layer,
    num_classes: int,
    overlap_threshold: float = 0.5,
    neg_pos_ratio: float = 3.0,
    neg_overlap: float = 0.5,
    background_id: int = 0,
    name: str | None = None,
) -> Layer:
    """The loss of boxes and classes. A row of `label` is (class, 4 corners, difficult).

    Args:
        input_loc, input_conf: Feature maps, or lists of them, with 4 offsets and with `num_classes`
            scores for each prior box.
        priorbox: The `priorbox` layers of those maps, concatenated.
        label: A sequence of true boxes for each image.
        overlap_threshold: The IoU with a true box above which a prior box is positive.
        neg_pos_ratio: How many of the hardest negatives count for each positive.
        neg_overlap: Only prior boxes whose best IoU is below this may be negatives.
        background_id: The class of negatives.
    """
    inputs = [priorbox, label, *as_list(input_loc), *as_list(input_conf)]
    layer = new_cost("multibox_loss", name, inputs, None)
    layer.require_sequence(label)
    layer.level = 0
    return layer.define(
        lambda at: emit(
            "v2_multibox_loss",
            Offsets=_by_prior(at, input_loc, 4),
            Scores=_by_prior(at, input_conf, num_classes),
            Priors=at.rows(priorbox),
            Label=at.rows(label),
            overlap_threshold=overlap_threshold,
            neg_pos_ratio=neg_pos_ratio,
            neg_overlap=neg_overlap,
            background_id=background_id,
        )
    )


def detection_output(
    input_loc: Any,
    input_conf: Any,
    priorbox: Layer,
    num_classes: int,
    nms_threshold: float = 0.45,
    nms_top_k: int = 400,
    keep_top_k: int = 200,
    confidence_threshold: float = 0.01,
    background_id: int = 0,
    name: str | None = None,
) -> Layer:
    """A row for each detection: its image's number, its class, its score and four corners.

    Args:
        input_loc, input_conf: Feature maps, or lists of them, with 4 offsets and with `num_classes`
            scores for each prior box.
        priorbox: The `priorbox` layers of those maps, concatenated.
        nms_threshold: A box is dropped if its IoU with a better one of its class is above this.
        nms_top_k: How many of each class's best boxes enter suppression.
        keep_top_k: How many detections an image keeps at most.
        confidence_threshold: Boxes must score above this.
        background_id: The class that is never detected.
    """
    inputs = [priorbox, *as_list(input_loc), *as_list(input_conf)]
    layer = new_layer("detection_output", name, inputs, 7)

    def lower(at: NetworkBuilder) -> Variable:
        boxes, variances = layers.split(layers.reshape(at.rows(priorbox), [-1, 8]), 2, dim=1)
        found = layers.detection_output(
            _by_prior(at, input_loc, 4),
            _by_prior(at, input_conf, num_classes),
            boxes,
            variances,
            background_id,
            nms_threshold,
            nms_top_k,
            keep_top_k,
            confidence_threshold,
        )
        return emit("v2_detections", X=found)

    return layer.define(lower)
