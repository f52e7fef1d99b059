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
    """A convolution and a pooling."""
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
    """A convolution, a batch norm that has the activation, and a pooling."""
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
    """Convolutions, perhaps with batch norms, then a pooling. A `conv_` setting may be a list."""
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
    """A convolution of each channel on its own, and one of size 1 across them."""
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
    """A classifier of ten convolutions with batch norm and dropout, for small images."""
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
    """The VGG classifier of sixteen layers."""
    x = input_image
    for filters in ([64] * 2, [128] * 2, [256] * 3, [512] * 3, [512] * 3):
        x = img_conv_group(x, filters, 2, num_channels if x is input_image else None, pool_stride=2)
    for _ in range(2):
        x = layer.fc(x, 4096, Relu(), layer_attr=Extra(drop_rate=0.5))
    return layer.fc(x, num_classes, Softmax())
