"""Networks of convolutions."""

from collections.abc import Sequence
from typing import Any

from paddle._src.v2 import layer
from paddle._src.v2.activation import Base, Linear, Relu, Softmax
from paddle._src.v2.attr import Extra, Param
from paddle._src.v2.config_base import Bias, Layer, named
from paddle._src.v2.pooling import BasePool

__all__ = [
    "img_conv_bn_pool",
    "img_conv_group",
    "img_separable_conv",
    "simple_img_conv_pool",
    "small_vgg",
    "vgg_16_network",
]


def simple_img_conv_pool(
    input: Layer,
    filter_size: Any,
    num_filters: int,
    pool_size: int,
    name: str | None = None,
    pool_type: BasePool | None = None,
    act: Base | None = None,
    groups: int = 1,
    conv_stride: Any = 1,
    conv_padding: Any = 0,
    bias_attr: Bias = None,
    num_channel: int | None = None,
    param_attr: Param | None = None,
    shared_bias: bool = True,
    conv_layer_attr: Extra | None = None,
    pool_stride: int = 1,
    pool_padding: int = 0,
    pool_layer_attr: Extra | None = None,
) -> Layer:
    """An `img_conv`, through Relu by default, and then an `img_pool`.

    Args:
        filter_size, num_filters, groups, conv_stride, conv_padding: The convolution's shape.
        num_channel: The channels of `input`, if it does not know them.
        param_attr, bias_attr, conv_layer_attr: The convolution's attributes.
        shared_bias: One bias for each filter. False gives one for each value.
        pool_size, pool_stride, pool_padding: The pooling's windows. The stride is 1 by default.
        pool_type, pool_layer_attr: Its type, by default `pooling.Max()`, and its `layer_attr`.

    >>> image = layer.data("image", data_type.dense_vector(3 * 8 * 8), height=8, width=8)
    >>> maps = networks.simple_img_conv_pool(image, 3, 4, pool_size=2, pool_stride=2)
    >>> maps.num_filters, maps.height, maps.width
    (4, 3, 3)
    """
    name = named(name, "conv_pool")
    filters = filter_size, num_filters, f"{name}_conv", num_channel, act, groups
    attrs = bias_attr, param_attr, shared_bias, conv_layer_attr
    x = layer.img_conv(input, *filters, conv_stride, conv_padding, 1, *attrs)
    windows = pool_type, pool_stride, pool_padding, pool_layer_attr
    return layer.img_pool(x, pool_size, f"{name}_pool", None, *windows)


def img_conv_bn_pool(
    input: Layer,
    filter_size: Any,
    num_filters: int,
    pool_size: int,
    name: str | None = None,
    pool_type: BasePool | None = None,
    act: Base | None = None,
    groups: int = 1,
    conv_stride: Any = 1,
    conv_padding: Any = 0,
    conv_bias_attr: Bias = None,
    num_channel: int | None = None,
    conv_param_attr: Param | None = None,
    shared_bias: bool = True,
    conv_layer_attr: Extra | None = None,
    bn_param_attr: Param | None = None,
    bn_bias_attr: Bias = None,
    bn_layer_attr: Extra | None = None,
    pool_stride: int = 1,
    pool_padding: int = 0,
    pool_layer_attr: Extra | None = None,
) -> Layer:
    """A convolution, a batch norm that has the activation, and a pooling.

    Args:
        conv_param_attr, conv_bias_attr: The `Param`s of the convolution.
        bn_param_attr, bn_bias_attr, bn_layer_attr: The attributes of the `batch_norm`.

    The other arguments are as in `simple_img_conv_pool`.
    """
    name = named(name, "conv_bn_pool")
    filters = filter_size, num_filters, f"{name}_conv", num_channel, Linear(), groups
    attrs = conv_bias_attr, conv_param_attr, shared_bias, conv_layer_attr
    x = layer.img_conv(input, *filters, conv_stride, conv_padding, 1, *attrs)
    x = layer.batch_norm(
        x, act, f"{name}_bn", False, None, bn_bias_attr, bn_param_attr, bn_layer_attr
    )
    windows = pool_type, pool_stride, pool_padding, pool_layer_attr
    return layer.img_pool(x, pool_size, f"{name}_pool", None, *windows)


def img_conv_group(
    input: Layer,
    conv_num_filter: Sequence[int],
    pool_size: int,
    num_channels: int | None = None,
    conv_padding: Any = 1,
    conv_filter_size: Any = 3,
    conv_act: Any = None,
    conv_with_batchnorm: Any = False,
    conv_batchnorm_drop_rate: Any = 0,
    pool_stride: int = 1,
    pool_type: BasePool | None = None,
    param_attr: Param | None = None,
) -> Layer:
    """Convolutions, perhaps with batch norms, then a pooling. A `conv_` setting may be a list.

    Args:
        conv_num_filter: A list, with the filters of each convolution.
        num_channels: The channels of `input`, if it does not know them.
        conv_filter_size, conv_padding, conv_act: As in `img_conv`, so Relu by default.
        conv_with_batchnorm: Put a `batch_norm` between the convolution and its activation.
        conv_batchnorm_drop_rate: Dropout after that. Without a batch norm there is none.
        pool_size, pool_stride, pool_type: As in `img_pool`.
        param_attr: The `Param` of all the filters.

    >>> image = layer.data("image", data_type.dense_vector(3 * 8 * 8), height=8, width=8)
    >>> networks.img_conv_group(image, [4, 6], pool_size=2, pool_stride=2).size  # 6 * 4 * 4
    96
    """
    settings = (
        conv_padding,
        conv_filter_size,
        conv_act,
        conv_with_batchnorm,
        conv_batchnorm_drop_rate,
    )
    lists = [x if hasattr(x, "__len__") else [x] * len(conv_num_filter) for x in settings]
    if any(len(each) < len(conv_num_filter) for each in lists):
        raise ValueError(f"each list of settings needs {len(conv_num_filter)} items")
    x = input
    for filters, padding, size, act, normalized, drop_rate in zip(conv_num_filter, *lists):
        channels, first_act = num_channels if x is input else None, Linear() if normalized else act
        x = layer.img_conv(
            x, size, filters, None, channels, first_act, padding=padding, param_attr=param_attr
        )
        if normalized:
            x = layer.batch_norm(x, act, layer_attr=Extra(drop_rate=drop_rate))
    return layer.img_pool(x, pool_size, pool_type=pool_type, stride=pool_stride)


def img_separable_conv(
    input: Layer,
    num_channels: int,
    num_out_channels: int,
    filter_size: Any,
    stride: int = 1,
    padding: int = 0,
    depth_multiplier: int = 1,
    act: Base | None = None,
    bias_attr: Bias = None,
    param_attr: Param | None = None,
    shared_bias: bool = True,
    layer_type: str = "exconv",
    name: str | None = None,
) -> Layer:
    """A convolution of each channel on its own, and one of size 1 across them.

    Args:
        num_channels, num_out_channels: The channels of the input and of the result.
        filter_size, stride, padding: The shape of the first convolution, which is linear.
        depth_multiplier: How many filters it has for each channel.
        act: The activation of the second, Relu by default.
        param_attr, bias_attr, shared_bias: These go to both.
        layer_type: Has no effect.
    """
    name = named(name, "separable_conv")
    attrs: dict[str, Any] = {
        "bias_attr": bias_attr,
        "param_attr": param_attr,
        "shared_biases": shared_bias,
    }
    filters = filter_size, num_channels * depth_multiplier, f"{name}_depthwise_conv", num_channels
    x = layer.img_conv(input, *filters, Linear(), num_channels, stride, padding, **attrs)
    return layer.img_conv(x, 1, num_out_channels, f"{name}_pointwise_conv", act=act, **attrs)


def small_vgg(input_image: Layer, num_channels: int, num_classes: int) -> Layer:
    """A classifier of ten convolutions with batch norm and dropout, for small images.

    It takes an `input_image` of `num_channels`, and gives probabilities of `num_classes`.
    """
    x = input_image
    stages = {64: [0.3, 0], 128: [0.4, 0], 256: [0.4, 0.4, 0], 512: [0.4, 0.4, 0]}
    for filters, drop_rates in stages.items():
        x = img_conv_group(
            x,
            [filters] * len(drop_rates),
            pool_size=2,
            num_channels=num_channels if x is input_image else None,
            conv_with_batchnorm=True,
            conv_batchnorm_drop_rate=drop_rates,
            pool_stride=2,
        )
    x = layer.dropout(layer.img_pool(x, 2, stride=2), 0.5)
    x = layer.batch_norm(layer.fc(x, 512, Linear(), layer_attr=Extra(drop_rate=0.5)))
    return layer.fc(x, num_classes, Softmax())


def vgg_16_network(input_image: Layer, num_channels: int, num_classes: int = 1000) -> Layer:
    """The VGG classifier of sixteen layers.

    It takes an `input_image` of `num_channels`, and gives probabilities of `num_classes`.
    """
    x = input_image
    for filters in ([64] * 2, [128] * 2, [256] * 3, [512] * 3, [512] * 3):
        x = img_conv_group(x, filters, 2, num_channels if x is input_image else None, pool_stride=2)
    for _ in range(2):
        x = layer.fc(x, 4096, Relu(), layer_attr=Extra(drop_rate=0.5))
    return layer.fc(x, num_classes, Softmax())
