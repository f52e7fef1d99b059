"""Layers on images, whose rows are flattened channels, lines and columns. Pairs are (x, y)."""

import math
from collections.abc import Sequence
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.v2.activation import Base, Relu
from paddle._src.v2.attr import Extra, Param
from paddle._src.v2.builder import NetworkBuilder, total
from paddle._src.v2.config_base import Bias, Fields, Layer, new_layer, unless_refused, whole
from paddle._src.v2.pooling import BasePool, Max, MaxWithMask

__all__ = [
    "batch_norm",
    "block_expand",
    "cross_channel_norm",
    "img_cmrnorm",
    "img_conv",
    "img_pool",
    "maxout",
    "pad",
]


def image_shape(input: Layer, channels: int | None = None) -> tuple[int, int, int]:
    """A layer's channels, height and width. Without a known width it is about square."""
    channels = channels or input.num_filters
    if not channels:
        raise ValueError(f"{input.name!r} has no known number of channels: give num_channels")
    channels = whole(channels, "num_channels")
    pixels = input.size // channels
    width = input.width or max(math.isqrt(pixels), 1)
    height = input.height or pixels // width
    input.require(
        channels * height * width == input.size,
        f"its {input.size} values are not {channels} channels of {height} by {width}",
    )
    return channels, height, width


def gives_image(layer: Layer, channels: int, height: int, width: int) -> None:
    layer.require(min(height, width) > 0, "its window is larger than the image")
    layer.num_filters, layer.frame = channels, (0, height, width)
    layer.size = channels * height * width


def y_and_x(given: Any, y: int | None) -> list[int]:
    x, implied = given if isinstance(given, Sequence) else (given, given)
    return [int(implied if y is None else y), int(x)]


def _windows_rounded_up(size: int, window: int, stride: int, padding: int) -> int:
    return -(-(size + 2 * padding - window) // stride) + 1


def window_counts(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    ceil_mode: bool = False,
    transposed: bool = False,
) -> list[int]:
    axes = list(zip(sizes, kernel, strides, paddings))
    if transposed:
        return [(size - 1) * s + k - 2 * p for size, k, s, p in axes]
    if ceil_mode:
        return [_windows_rounded_up(*axis) for axis in axes]
    return [(size + 2 * p - k) // s + 1 for size, k, s, p in axes]


def filter_attr(attr: Param | None, kernel: Sequence[int], channels: int) -> Param:
    attr = attr or Param()
    if attr.is_smart:
        # As in the original, the caller's object keeps this for any layer that reuses it.
        attr.initial_mean, attr.initial_std = 0.0, math.sqrt(2 / (kernel[-1] ** 2 * channels))
    return attr


def image_pool(layer: Layer, pool_type: BasePool | None) -> BasePool:
    if not getattr(pool := pool_type or Max(), "of_images", None):
        raise TypeError(f"{layer.name}: pool_type is Max() or Avg()")
    return pool


def pooled(
    at: NetworkBuilder, x: Variable, pool: BasePool, exclusive: bool, windows: dict[str, Any]
) -> Variable:
    op_type = f"pool{len(windows['ksize'])}d"
    out = emit(op_type, X=x, pooling_type=pool.of_images, exclusive=exclusive, **windows)
    if at.training and pool.of_images == "max":
        return emit("v2_max_pool_ties", Maxima=out, X=x, **windows)
    return out


def img_conv(
    input: Layer,
    filter_size: Any,
    num_filters: int,
    name: str | None = None,
    num_channels: int | None = None,
    act: Base | None = None,
    groups: int = 1,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    bias_attr: Bias = None,
    param_attr: Param | None = None,
    shared_biases: bool = True,
    layer_attr: Extra | None = None,
    filter_size_y: int | None = None,
    stride_y: int | None = None,
    padding_y: int | None = None,
    dilation_y: int | None = None,
    trans: bool = False,
    layer_type: str | None = None,
) -> Layer:
    """A 2-D convolution, through Relu by default.

    A side of the result is `(side + 2 * padding - reach) // stride + 1`, where `reach` is
    `(filter_size - 1) * dilation + 1`.

    Args:
        filter_size, stride, padding, dilation: One number, or (x, y).
        filter_size_y, stride_y, padding_y, dilation_y: These replace the y of those.
        num_filters: The channels of the result.
        groups: Channels and filters are split into this many groups, each convolved on its own.
        param_attr: The `Param` of the filters, [num_filters, num_channels / groups, y, x]. By
            default their deviation is `sqrt(2 / (x * x * num_channels))`.
        shared_biases: One bias for each filter. False gives one for each value of the result.
        trans: The transposed convolution, whose side is
            `(side - 1) * stride + reach - 2 * padding`.
        layer_type: Has no effect. It chose among the original's kernels.

    >>> image = layer.data("image", data_type.dense_vector(3 * 8 * 8), height=8, width=8)
    >>> maps = layer.img_conv(image, filter_size=3, num_filters=4)
    >>> maps.num_filters, maps.height, maps.width, maps.size
    (4, 6, 6, 144)
    """
    layer = new_layer("conv", name, input, act=act or Relu())
    shape, filters = image_shape(input, num_channels), whole(num_filters, "num_filters")
    channels, kernel = shape[0], y_and_x(filter_size, filter_size_y)
    layer.require(not (channels % groups or filters % groups), "groups must divide the channels")
    placing = {
        "strides": y_and_x(stride, stride_y),
        "paddings": y_and_x(padding, padding_y),
        "dilations": y_and_x(dilation, dilation_y),
    }
    strides, paddings, dilations = placing.values()
    reaches = [(width - 1) * spacing + 1 for width, spacing in zip(kernel, dilations)]
    sizes = window_counts(shape[1:], reaches, strides, paddings, transposed=trans)
    gives_image(layer, filters, *sizes)

    attr = filter_attr(param_attr, kernel, channels)
    pairs = [channels, filters // groups] if trans else [filters, channels // groups]
    weight = layer.weight(0, [], attr, [*pairs, *kernel])
    biases = filters if shared_biases else layer.size
    layer.bias = layer.bias_weight(unless_refused(bias_attr), [biases, 1], [biases])
    return layer.define(
        lambda at: emit(
            "conv2d_transpose" if trans else "conv2d",
            Input=at.image(input, shape),
            Filter=at.weight(weight),
            groups=groups,
            **placing,
        ),
        layer_attr,
    )


def img_pool(
    input: Layer,
    pool_size: int,
    name: str | None = None,
    num_channels: int | None = None,
    pool_type: BasePool | None = None,
    stride: int = 1,
    padding: int = 0,
    layer_attr: Extra | None = None,
    pool_size_y: int | None = None,
    stride_y: int | None = None,
    padding_y: int | None = None,
    ceil_mode: bool = True,
    exclude_mode: bool | None = None,
) -> Layer:
    """The maximum or the mean of each window of each channel.

    Args:
        pool_size, stride, padding: One number, or (x, y). The stride is 1 by default.
        pool_size_y, stride_y, padding_y: These replace the y of those.
        pool_type: `pooling.Max()` by default, `Avg()`, or `MaxWithMask()` for `upsample`.
        ceil_mode: Keep a last window that the edge cuts short.
        exclude_mode: False counts padding in a mean. By default only real pixels count.

    >>> image = layer.data("image", data_type.dense_vector(3 * 8 * 8), height=8, width=8)
    >>> layer.img_pool(image, pool_size=3, stride=2).width
    4
    """
    layer = new_layer("pool", name, input)
    pool = image_pool(layer, pool_type)
    layer.outputs += ["mask"] * isinstance(pool, MaxWithMask)
    shape, kernel = image_shape(input, num_channels), y_and_x(pool_size, pool_size_y)
    strides, paddings = y_and_x(stride, stride_y), y_and_x(padding, padding_y)
    sizes = window_counts(shape[1:], kernel, strides, paddings, ceil_mode)
    gives_image(layer, shape[0], *sizes)
    windows = {
        "ksize": kernel,
        "strides": strides,
        "paddings": paddings,
        "ceil_mode": bool(ceil_mode),
    }
    exclusive = not pool.counts_padding and (exclude_mode is None or bool(exclude_mode))

    def lower(at: NetworkBuilder) -> Fields:
        x = at.image(input, shape)
        fields = {"value": pooled(at, x, pool, exclusive, windows)}
        if "mask" in layer.outputs:
            fields["mask"] = emit("v2_max_pool_mask", Maxima=fields["value"], X=x, **windows)
        return fields

    return layer.define(lower, layer_attr)


def batch_norm(
    input: Layer,
    act: Base | None = None,
    name: str | None = None,
    img3D: bool = False,
    num_channels: int | None = None,
    bias_attr: Bias = None,
    param_attr: Param | None = None,
    layer_attr: Extra | None = None,
    batch_norm_type: str | None = None,
    epsilon: float = 1e-5,
    moving_average_fraction: float = 0.9,
    use_global_stats: bool | None = None,
    mean_var_names: Sequence[str] | None = None,
) -> Layer:
    """`act(scale * (input - mean) / sqrt(variance + epsilon) + shift)` for each channel.

    Training uses the batch's statistics. Testing uses moving ones, which start at zero.

    Args:
        act: Relu by default.
        num_channels: By default the input's, or else each column is a channel.
        param_attr, bias_attr: The `Param`s of the scale, which starts at 1, and of the shift.
        moving_average_fraction: The share of the moving statistics that each batch keeps.
        use_global_stats: False makes testing use the batch's statistics too. True is as None.
        mean_var_names: Names for the moving mean and variance, so that layers can share them.
        img3D, batch_norm_type: Have no effect. A channel may be an image or a volume.

    >>> image = layer.data("image", data_type.dense_vector(3 * 8 * 8), height=8, width=8)
    >>> len(paddle.parameters.create(layer.batch_norm(image)))  # scale, shift, mean, variance
    4
    """
    layer = new_layer("batch_norm", name, input, act=act or Relu())
    channels = num_channels or input.num_filters or input.size
    layer.require(not input.size % channels, f"{channels} channels do not divide {input.size}")
    layer.num_filters, layer.frame = channels, input.frame
    pixels = input.size // channels
    shape = (channels, *(input.frame[1:] if input.height * input.width == pixels else (pixels, 1)))
    scale = layer.weight(0, [], param_attr or Param(initial_mean=1.0, initial_std=0.0), [channels])
    moving = [
        layer.weight(index, [1, channels], Param(given, True, 0.0, 0.0), [channels], True)
        for index, given in enumerate(mean_var_names or (None, None), 1)
    ]
    shift = layer.bias_weight(unless_refused(bias_attr), [1, channels], [channels])

    def lower(at: NetworkBuilder) -> Variable:
        mean, variance = map(at.weight, moving)
        return emit(
            "batch_norm",
            X=at.rows(input) if pixels == 1 and not input.height else at.image(input, shape, False),
            Scale=at.weight(scale),
            Bias=at.weight(shift) if shift else layers.zeros([channels], "float32"),
            Mean=mean,
            Variance=variance,
            MeanOut=mean,
            VarianceOut=variance,
            momentum=float(moving_average_fraction) if at.training else 1.0,
            epsilon=float(epsilon),
            is_test=not at.training,
            trainable_statistics=use_global_stats is False,
        )[0]

    return layer.define(lower, layer_attr)


def img_cmrnorm(
    input: Layer,
    size: int,
    scale: float = 0.0128,
    power: float = 0.75,
    name: str | None = None,
    num_channels: int | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """Local response normalization: `input / (1 + scale * m) ** power`.

    m is the mean square of `size` nearby channels, with zeros beyond the first and the last. An
    even size takes one more channel from after each than from before it.
    """
    layer, shape = new_layer("crmnorm", name, input), image_shape(input, num_channels)
    gives_image(layer, *shape)
    size = whole(size, f"the size of the window of {layer.name}")

    def lower(at: NetworkBuilder) -> Variable:
        x = at.image(input, shape)
        if size % 2:
            return layers.lrn(x, size, 1.0, scale / size, power)
        # Fluid's lrn takes only odd sizes.
        squares = layers.pad(layers.square(x), [0, 0, size // 2 - 1, size // 2, 0, 0, 0, 0])
        nearby = total(layers.slice(squares, [1], [i], [i + shape[0]]) for i in range(size))
        return x * layers.pow(layers.scale(nearby, scale / size, 1.0), -float(power))

    return layer.define(lower, layer_attr)


def cross_channel_norm(
    input: Layer, name: str | None = None, param_attr: Param | None = None
) -> Layer:
    """Give each pixel's channels length 1, then multiply each channel by a learned number."""
    layer, shape = new_layer("cross_channel_norm", name, input), image_shape(input)
    gives_image(layer, *shape)
    scales = layer.weight(0, [shape[0], 1], param_attr, [shape[0]])

    def lower(at: NetworkBuilder) -> Variable:
        unit = layers.l2_normalize(at.image(input, shape), axis=1, epsilon=1e-6)
        return layers.elementwise_mul(unit, at.weight(scales), axis=1)

    return layer.define(lower)


def maxout(
    input: Layer,
    groups: int,
    num_channels: int | None = None,
    name: str | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """The maximum of each run of `groups` channels."""
    layer, shape = new_layer("maxout_layer", name, input), image_shape(input, num_channels)
    layer.require(not shape[0] % groups, f"{groups} groups do not divide {shape[0]} channels")
    gives_image(layer, shape[0] // groups, *shape[1:])
    return layer.define(lambda at: layers.maxout(at.image(input, shape), groups), layer_attr)


def pad(
    input: Layer,
    pad_c: Sequence[int] | None = None,
    pad_h: Sequence[int] | None = None,
    pad_w: Sequence[int] | None = None,
    name: str | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """Add zeros to each image. `pad_c`, `pad_h` and `pad_w` are (before, after) on C, H and W."""
    layer, shape = new_layer("pad", name, input), image_shape(input)
    margins = [each or (0, 0) for each in (pad_c, pad_h, pad_w)]
    gives_image(layer, *(before + size + after for size, (before, after) in zip(shape, margins)))
    paddings = [0, 0, *(side for margin in margins for side in margin)]
    return layer.define(lambda at: layers.pad(at.image(input, shape), paddings), layer_attr)


def block_expand(
    input: Layer,
    block_x: int = 0,
    block_y: int = 0,
    stride_x: int = 0,
    stride_y: int = 0,
    padding_x: int = 0,
    padding_y: int = 0,
    num_channels: int | None = None,
    name: str | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """Make each image a sequence of its blocks, in reading order. Zeros fill up the last ones.

    Args:
        block_x, block_y: A block's width and height. A row of the result has all its channels.
        stride_x, stride_y: The steps between blocks, which must be given.
        padding_x, padding_y: Zeros on each side of the image.
    """
    shape = image_shape(input, num_channels)
    block, strides, before = [block_y, block_x], [stride_y, stride_x], [padding_y, padding_x]
    layer = new_layer("block_expand_layer", name, input, shape[0] * block_y * block_x)
    layer.require(min(strides) > 0, "the strides must be positive")
    layer.level = 1
    after = [
        (_windows_rounded_up(size, k, s, p) - 1) * s + k - size - p
        for size, k, s, p in zip(shape[1:], block, strides, before)
    ]
    return layer.define(
        lambda at: layers.im2sequence(at.image(input, shape), block, strides, before + after),
        layer_attr,
    )
