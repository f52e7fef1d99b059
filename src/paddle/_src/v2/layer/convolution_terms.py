"""Convolutions as terms of `mixed` and parts of `concat`. Pairs are (x, y)."""

import math
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.v2.attr import Param
from paddle._src.v2.builder import NetworkBuilder
from paddle._src.v2.config_base import Layer, layers_in, whole
from paddle._src.v2.layer.images import filter_attr, image_shape, window_counts, y_and_x
from paddle._src.v2.layer.projections import Projection, Term

__all__ = ["conv_operator", "conv_projection"]


def _output_shape(
    input: Layer, shape: tuple[int, ...], filters: int, trans: bool, *placing: list[int]
) -> list[int]:
    kernel, strides, paddings = placing
    sizes = window_counts(shape[1:], kernel, strides, paddings, transposed=trans)
    input.require(min(sizes) > 0, "the window is larger than the image")
    return [whole(filters, "num_filters"), *sizes]


def conv_projection(
    input: Layer,
    filter_size: Any,
    num_filters: int,
    num_channels: int | None = None,
    stride: Any = 1,
    padding: Any = 0,
    filter_size_y: int | None = None,
    stride_y: int | None = None,
    padding_y: int | None = None,
    groups: int = 1,
    param_attr: Param | None = None,
    trans: bool = False,
) -> Projection:
    """A convolution with learned filters, or with `trans` its transpose.

    A layer whose first term is such a convolution, not transposed, has one bias for each filter.

    The arguments are as in `img_conv`.
    """
    shape, kernel = image_shape(input, num_channels), y_and_x(filter_size, filter_size_y)
    strides, paddings = y_and_x(stride, stride_y), y_and_x(padding, padding_y)
    out = _output_shape(input, shape, num_filters, trans, kernel, strides, paddings)
    input.require(not (shape[0] % groups or out[0] % groups), "groups must divide the channels")
    pairs = [shape[0], out[0] // groups] if trans else [out[0], shape[0] // groups]
    attr = filter_attr(param_attr, kernel, shape[0])

    def bind(layer: Layer, index: int, size: int) -> Term:
        weight, layer.frame = layer.weight(index, [], attr, [*pairs, *kernel]), (0, out[1], out[2])

        def lower(at: NetworkBuilder) -> Variable:
            images = emit(
                "conv2d_transpose" if trans else "conv2d",
                Input=at.image(input, shape),
                Filter=at.weight(weight),
                groups=groups,
                strides=strides,
                paddings=paddings,
            )
            return layers.reshape(images, [-1, size])

        return lower

    return Projection([input], math.prod(out), bind, filters=0 if trans else out[0])


def conv_operator(
    img: Layer,
    filter: Layer,
    filter_size: int,
    num_filters: int,
    num_channels: int | None = None,
    stride: int = 1,
    padding: int = 0,
    filter_size_y: int | None = None,
    stride_y: int | None = None,
    padding_y: int | None = None,
    trans: bool = False,
) -> Projection:
    """Convolve each image with the filters in its row of `filter`. There is no parameter.

    Args:
        img: The images.
        filter: Rows of [num_filters, num_channels, height, width]. With `trans`, the first two
            swap.

    The other arguments are as in `img_conv`.
    """
    shape, kernel = image_shape(img, num_channels), y_and_x(filter_size, filter_size_y)
    strides, paddings = y_and_x(stride, stride_y), y_and_x(padding, padding_y)
    out = _output_shape(img, shape, num_filters, trans, kernel, strides, paddings)
    filters = [shape[0], out[0], *kernel] if trans else [out[0], shape[0], *kernel]
    img.require_size(filter, math.prod(filters))

    def lower(at: NetworkBuilder) -> Variable:
        return emit(
            "v2_conv_by_row",
            X=at.image(img, shape),
            Filters=at.image(filter, filters, spatial=False),
            shape=[math.prod(out)],
            strides=strides,
            paddings=paddings,
            transposed=bool(trans),
        )

    def bind(layer: Layer, index: int, size: int) -> Term:
        layer.frame = 0, out[1], out[2]
        return lower

    return Projection(layers_in([img, filter], "conv_operator"), math.prod(out), bind)
