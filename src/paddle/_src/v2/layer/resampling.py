"""Layers that resize, turn, cut or pool images by region."""

import math
from collections.abc import Sequence
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.v2.activation import Base
from paddle._src.v2.attr import Extra
from paddle._src.v2.builder import NetworkBuilder
from paddle._src.v2.config_base import Layer, new_layer, whole
from paddle._src.v2.layer.images import gives_image, image_pool, image_shape, pooled
from paddle._src.v2.pooling import BasePool

__all__ = [
    "bilinear_interp",
    "crop",
    "resize",
    "roi_pool",
    "rotate",
    "scale_sub_region",
    "spp",
    "switch_order",
    "upsample",
]


def _framed_shape(input: Layer) -> tuple[int, int, int]:
    """The shape of an image whose channels may follow from its height and width."""
    pixels = input.depth * input.height * input.width
    if not pixels:
        return image_shape(input)
    return input.size // (input.height * input.width), input.height, input.width


def bilinear_interp(
    input: Layer,
    out_size_x: int | None = None,
    out_size_y: int | None = None,
    name: str | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """Resize images linearly to `out_size_y` by `out_size_x`, corner pixel on corner pixel."""
    layer, shape = new_layer("bilinear_interp_layer", name, input), _framed_shape(input)
    sizes = [whole(out_size_y or 0, "out_size_y"), whole(out_size_x or 0, "out_size_x")]
    gives_image(layer, shape[0], *sizes)
    return layer.define(
        lambda at: layers.resize_bilinear(at.image(input, shape), sizes), layer_attr
    )


def rotate(
    input: Layer, height: int, width: int, name: str | None = None, layer_attr: Extra | None = None
) -> Layer:
    """Turn each channel of `height` by `width` a quarter clockwise."""
    layer = new_layer("rotate_layer", name, input)
    channels, rest = divmod(input.size, height * width)
    layer.require(not rest, f"{input.size} values are not images of {height} by {width}")
    gives_image(layer, channels, width, height)

    def lower(at: NetworkBuilder) -> Variable:
        upside_down = layers.reverse(at.image(input, (channels, height, width)), 2)
        return layers.transpose(upside_down, [0, 1, 3, 2])

    return layer.define(lower, layer_attr)


def switch_order(
    input: Layer,
    name: str | None = None,
    reshape_axis: int | None = None,
    act: Base | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """Put the channels last. Of [images, height, width, channels], `reshape_axis` starts a row."""
    layer, shape = new_layer("switch_order", name, input, act=act), _framed_shape(input)
    layer.require(reshape_axis in (1, 2, 3), "reshape_axis must be 1, 2 or 3")
    layer.size = math.prod((0, *shape[1:], shape[0])[reshape_axis:])
    return _in_new_rows(
        layer, lambda at: layers.transpose(at.image(input, shape), [0, 2, 3, 1]), layer_attr
    )


def resize(input: Layer, size: int, name: str | None = None) -> Layer:
    """The values of the whole batch, cut into rows of another `size`."""
    return _in_new_rows(new_layer("resize", name, input, size), lambda at: at.rows(input), None)


def _in_new_rows(layer: Layer, values: Any, extra: Extra | None) -> Layer:
    """Other rows than the input's are in no sequences."""
    layer.level *= layer.size == layer.parents[0].size
    return layer.define(lambda at: layers.reshape(values(at), [-1, layer.size]), extra)


def crop(
    input: Any,
    offset: Sequence[int],
    axis: int = 2,
    shape: Sequence[int] | None = None,
    name: str | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """Cut an image, from `axis` of NCHW on, to `shape` or to the shape of a second input.

    `offset` has the first place on each of those axes, or one for all.
    """
    layer = new_layer("crop_layer", name, input)
    image, *model = layer.parents
    layer.require(axis in (1, 2, 3), "axis must be 1, 2 or 3")
    layer.require(model or len(shape or ()) == 4, "it needs a second input, or an NCHW shape")
    layer.require(len(offset) in (1, 4 - axis), f"offset must have 1 or {4 - axis} numbers")
    given = _framed_shape(image)
    wanted = _framed_shape(model[0]) if model else tuple(shape or ())[1:]
    sizes = [*given[: axis - 1], *wanted[axis - 1 :]]
    starts = [0] * (axis - 1) + (list(offset) * 3)[: 4 - axis]
    ends = [start + size for start, size in zip(starts, sizes)]
    fits = min(starts) >= 0 and all(end <= size for end, size in zip(ends, given))
    layer.require(fits, f"{sizes} from {starts} does not lie in {list(given)}")
    gives_image(layer, *sizes)
    return layer.define(
        lambda at: layers.slice(at.image(image, given), [1, 2, 3], starts, ends), layer_attr
    )


def scale_sub_region(input: Layer, indices: Layer, value: float, name: str | None = None) -> Layer:
    """Multiply a block of each image by `value`.

    A row of `indices` has the block's first and last channel, row and column, counted from 1.
    """
    layer, shape = new_layer("scale_sub_region", name, [input, indices]), _framed_shape(input)
    layer.require_size(indices, 6)
    gives_image(layer, *shape)
    return layer.define(
        lambda at: emit(
            "v2_scale_region", X=at.image(input, shape), Bounds=at.rows(indices), value=float(value)
        )
    )


def upsample(
    input: Sequence[Layer],
    name: str | None = None,
    scale: int | None = None,
    scale_y: int | None = None,
    upsample_size: int | None = None,
    upsample_size_y: int | None = None,
    pad_out_x: bool = False,
    pad_out_y: bool = False,
    layer_attr: Extra | None = None,
) -> Layer:
    """Put the first input's pixels where the second, an `img_pool` with `MaxWithMask`, found its.

    The result has `upsample_size`, or else `scale` times the size, less one with `pad_out`.

    Args:
        scale_y, upsample_size_y: The same for the height. By default they are as for the width.
        pad_out_x, pad_out_y: Take that one off the width, or off the height.
    """
    layer = new_layer("upsample", name, input)
    has_mask = len(layer.parents) == 2 and "mask" in layer.parents[1].outputs
    layer.require(has_mask, "it takes an image, and an img_pool with MaxWithMask")
    layer.require(scale or upsample_size, "it needs scale or upsample_size")
    image, pool = layer.parents
    layer.require_size(image, pool.size)
    channels, height, width = shape = image_shape(pool)
    if upsample_size:
        sizes = [upsample_size_y or upsample_size, upsample_size]
    else:
        sizes = [height * (scale_y or scale or 1) - pad_out_y, width * (scale or 1) - pad_out_x]
    gives_image(layer, channels, *sizes)
    # Windows that do not move make an image of their own size.
    windows = {"ksize": sizes, "strides": [0, 0], "unpooling_type": "max"}
    return layer.define(
        lambda at: emit(
            "unpool", X=at.image(image, shape), Indices=at.fields[pool]["mask"], **windows
        ),
        layer_attr,
    )


def roi_pool(
    input: Layer,
    rois: Layer,
    pooled_width: int,
    pooled_height: int,
    spatial_scale: float,
    num_channels: int | None = None,
    name: str | None = None,
) -> Layer:
    """For each row (image, x1, y1, x2, y2) of `rois`, the maxima of a grid of bins on that box.

    Args:
        pooled_width, pooled_height: The size of the grid.
        spatial_scale: The factor from the coordinates of `rois` to pixels of `input`.
    """
    layer, shape = new_layer("roi_pool", name, [input, rois]), image_shape(input, num_channels)
    layer.require(rois.size >= 5, "a region is the number of an image, and four coordinates")
    gives_image(layer, shape[0], pooled_height, pooled_width)
    layer.level = rois.level
    grid = {"height": pooled_height, "width": pooled_width, "scale": float(spatial_scale)}
    return layer.define(
        lambda at: emit("v2_roi_pool", X=at.image(input, shape), ROIs=at.rows(rois), **grid)
    )


def spp(
    input: Layer,
    name: str | None = None,
    num_channels: int | None = None,
    pool_type: BasePool | None = None,
    pyramid_height: int | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """Pool an image into 1, 4, 16 and more bins, and put those images side by side.

    Args:
        pyramid_height: The number of levels. A channel gives `(4 ** levels - 1) / 3` values.
        pool_type: `pooling.Max()` by default, or `Avg()`.
    """
    layer, shape = new_layer("spp", name, input), image_shape(input, num_channels)
    pool, levels = image_pool(layer, pool_type), whole(pyramid_height or 0, "pyramid_height")
    gives_image(layer, shape[0], 1, (4**levels - 1) // 3)

    def level(at: NetworkBuilder, bins: int) -> Variable:
        kernel = [math.ceil(size / bins) for size in shape[1:]]
        spares = [width * bins - size for width, size in zip(kernel, shape[1:])]
        paddings = [side for spare in spares for side in ((spare + 1) // 2, spare // 2)]
        windows = {"ksize": kernel, "strides": kernel, "paddings": paddings, "ceil_mode": False}
        out = pooled(at, at.image(input, shape), pool, not pool.counts_padding, windows)
        return layers.reshape(out, [-1, shape[0] * bins**2])

    return layer.define(
        lambda at: layers.concat([level(at, 2**index) for index in range(levels)], 1), layer_attr
    )
