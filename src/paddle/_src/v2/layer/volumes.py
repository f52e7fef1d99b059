"""Layers on volumes, whose rows are flattened channels, planes, lines and columns."""

import math
from collections.abc import Sequence
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.v2.activation import Base, Relu
from paddle._src.v2.attr import Extra, Param
from paddle._src.v2.builder import NetworkBuilder
from paddle._src.v2.config_base import Bias, Layer, new_layer, unless_refused, whole
from paddle._src.v2.layer.images import filter_attr, image_pool, pooled, window_counts
from paddle._src.v2.pooling import BasePool

__all__ = ["img_conv3d", "img_pool3d"]


def _volume_shape(input: Layer, channels: int | None) -> tuple[int, ...]:
    shape = whole(channels or input.num_filters or 0, "num_channels"), input.depth, *input.frame[1:]
    input.require(
        math.prod(shape) == input.size,
        f"its {input.size} values are not volumes of {list(shape)}: give data its three sizes",
    )
    return shape


def _gives_volume(layer: Layer, channels: int, sizes: Sequence[int]) -> None:
    layer.require(min(sizes) > 0, "its window is larger than the volume")
    layer.num_filters, layer.frame = channels, (sizes[0], sizes[1], sizes[2])
    layer.size = channels * math.prod(sizes)


def _z_y_and_x(given: Any, y: int | None = None, z: int | None = None) -> list[int]:
    x, implied_y, implied_z = given if isinstance(given, Sequence) else [given] * 3
    return [int(implied_z if z is None else z), int(implied_y if y is None else y), int(x)]


def img_conv3d(
    input: Layer,
    filter_size: Any,
    num_filters: int,
    name: str | None = None,
    num_channels: int | None = None,
    act: Base | None = None,
    groups: int = 1,
    stride: Any = 1,
    padding: Any = 0,
    bias_attr: Bias = None,
    param_attr: Param | None = None,
    shared_biases: bool = True,
    layer_attr: Extra | None = None,
    trans: bool = False,
    layer_type: str | None = None,
) -> Layer:
    """`img_conv` for volumes. A size is one number, or (x, y, z).

    Args:
        layer_type: "deconv3d" is the same as `trans=True`.

    The other arguments are as in `img_conv`.
    """
    layer = new_layer("conv3d", name, input, act=act or Relu())
    known = (None, "deconv3d") if trans else (None, "conv3d", "deconv3d")
    layer.require(layer_type in known, f"layer_type must be one of {known}")
    trans, shape = trans or layer_type == "deconv3d", _volume_shape(input, num_channels)
    channels, filters = shape[0], whole(num_filters, "num_filters")
    layer.require(not (channels % groups or filters % groups), "groups must divide the channels")
    kernel, strides, paddings = map(_z_y_and_x, (filter_size, stride, padding))
    sizes = window_counts(shape[1:], kernel, strides, paddings, transposed=trans)
    _gives_volume(layer, filters, sizes)
    # The transpose keeps its input channels last in each group.
    stored = [groups, filters // groups * math.prod(kernel), channels // groups]
    stored = stored if trans else [filters, channels // groups, *kernel]
    weight = layer.weight(0, [], filter_attr(param_attr, kernel, channels), stored)
    biases = filters if shared_biases else layer.size
    layer.bias = layer.bias_weight(unless_refused(bias_attr), [biases, 1], [biases])

    def lower(at: NetworkBuilder) -> Variable:
        w = at.weight(weight)
        if trans:
            w = layers.reshape(
                layers.transpose(w, [0, 2, 1]), [channels, filters // groups, *kernel]
            )
        return emit(
            "conv3d_transpose" if trans else "conv3d",
            Input=at.image(input, shape, spatial=False),
            Filter=w,
            groups=groups,
            strides=strides,
            paddings=paddings,
        )

    return layer.define(lower, layer_attr)


def img_pool3d(
    input: Layer,
    pool_size: Any,
    name: str | None = None,
    num_channels: int | None = None,
    pool_type: BasePool | None = None,
    stride: Any = 1,
    padding: Any = 0,
    layer_attr: Extra | None = None,
    pool_size_y: int | None = None,
    stride_y: int | None = None,
    padding_y: int | None = None,
    pool_size_z: int | None = None,
    stride_z: int | None = None,
    padding_z: int | None = None,
    ceil_mode: bool = True,
) -> Layer:
    """`img_pool` for volumes. A size is one number, or (x, y, z).

    Args:
        pool_size_z, stride_z, padding_z: These replace the z of the sizes.

    The other arguments are as in `img_pool`.
    """
    layer, shape = new_layer("pool3d", name, input), _volume_shape(input, num_channels)
    pool, kernel = image_pool(layer, pool_type), _z_y_and_x(pool_size, pool_size_y, pool_size_z)
    strides = _z_y_and_x(stride, stride_y, stride_z)
    paddings = _z_y_and_x(padding, padding_y, padding_z)
    _gives_volume(layer, shape[0], window_counts(shape[1:], kernel, strides, paddings, ceil_mode))
    windows = {
        "ksize": kernel,
        "strides": strides,
        "paddings": paddings,
        "ceil_mode": bool(ceil_mode),
    }
    return layer.define(
        lambda at: pooled(
            at, at.image(input, shape, False), pool, not pool.counts_padding, windows
        ),
        layer_attr,
    )
