"""Convolutions and their transposes, over two or three axes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from refluid.core.primitive import Tag, operator
from refluid.core.shapes import sizes_fit
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.vision.layouts import (
    Layout,
    channel_count,
    channels_first,
    image_sizes,
    image_spec,
    in_layout,
)
from refluid.ops.vision.windows import (
    PaddingAlgorithm,
    Sizes,
    Windows,
    sliding_windows,
    transposed_windows,
)

_TAGS = {2: [Tag.CONVOLUTION], 3: []}


def _check_filter(x: VarSpec, weight: VarSpec, groups: int, taken: int, layout: Layout) -> None:
    require(weight.rank == x.rank, f"Filter must have {x.rank} axes, like Input")
    require(weight.dtype == x.dtype, "Input and Filter must have one dtype")
    channels = channel_count(x.shape, layout)
    require(sizes_fit(channels, taken), f"Input has {channels} channels but Filter takes {taken}")
    divisible = groups > 0 and weight.shape[0] % groups == 0
    require(divisible, f"{weight.shape[0]} filters do not divide into {groups} groups")


def conv_shape(
    x: VarSpec,
    weight: VarSpec,
    *,
    strides: Sizes,
    paddings: Sizes,
    padding_algorithm: PaddingAlgorithm,
    dilations: Sizes,
    groups: int,
    data_format: Layout,
) -> VarSpec:
    sizes = image_sizes(x.shape, data_format, len(strides))
    _check_filter(x, weight, groups, weight.shape[1] * groups, data_format)
    kernel = weight.shape[2:]
    windows = sliding_windows(sizes, kernel, strides, paddings, padding_algorithm, dilations)
    return image_spec(x, weight.shape[0], windows.output, data_format)


def padded_for(x: Tensor, windows: Windows) -> tuple[Tensor, Sizes]:
    """A channels-first `x` with the padding that torch cannot add, and the padding left to add."""
    if windows.symmetric:
        return x, windows.before
    return windows.pad(x), (0,) * len(windows.before)


def _define_convolution(name: str, axes: int) -> None:
    zeros, ones = (0,) * axes, (1,) * axes

    @operator(
        "Input, Filter -> Output", name=name, infer=conv_shape, lod_from="Input", tags=_TAGS[axes]
    )
    def convolution(
        x: Tensor,
        weight: Tensor,
        *,
        strides: Sequence[int] = ones,
        paddings: Sequence[int] = zeros,
        padding_algorithm: PaddingAlgorithm = "EXPLICIT",
        dilations: Sequence[int] = ones,
        groups: int = 1,
        data_format: Layout = "NCHW",
    ) -> Tensor:
        """Slide filters of shape [outputs, inputs / groups, *window] over an image or a volume."""
        x = channels_first(x, data_format)
        windows = sliding_windows(
            x.shape[2:], weight.shape[2:], strides, paddings, padding_algorithm, dilations
        )
        x, padding = padded_for(x, windows)
        out = torch.convolution(
            x, weight, None, strides, padding, windows.dilations, False, zeros, groups
        )
        return in_layout(out, data_format)


def _conv_transpose_shape(
    x: VarSpec,
    weight: VarSpec,
    *,
    strides: Sizes,
    paddings: Sizes,
    padding_algorithm: PaddingAlgorithm,
    dilations: Sizes,
    groups: int,
    output_size: Sizes,
    data_format: Layout,
) -> VarSpec:
    sizes = image_sizes(x.shape, data_format, len(strides))
    _check_filter(x, weight, groups, weight.shape[0], data_format)
    windows = transposed_windows(
        sizes, weight.shape[2:], strides, paddings, padding_algorithm, dilations, output_size
    )
    return image_spec(x, weight.shape[1] * groups, windows.output, data_format)


def _define_transpose(name: str, axes: int) -> None:
    zeros, ones = (0,) * axes, (1,) * axes

    @operator("Input, Filter -> Output", name=name, infer=_conv_transpose_shape, tags=_TAGS[axes])
    def transposed_convolution(
        x: Tensor,
        weight: Tensor,
        *,
        strides: Sequence[int] = ones,
        paddings: Sequence[int] = zeros,
        padding_algorithm: PaddingAlgorithm = "EXPLICIT",
        dilations: Sequence[int] = ones,
        groups: int = 1,
        output_size: Sequence[int] = (),
        data_format: Layout = "NCHW",
    ) -> Tensor:
        """Spread each pixel over a window, by filters of [inputs, outputs / groups, *window]."""
        x = channels_first(x, data_format)
        placement = strides, paddings, padding_algorithm, dilations, output_size
        windows = transposed_windows(x.shape[2:], weight.shape[2:], *placement)
        padding, extra = zeros, zeros
        if windows.symmetric:
            padding = windows.before
            extra = tuple(before - after for before, after in zip(padding, windows.after))
        out = torch.convolution(
            x, weight, None, strides, padding, windows.dilations, True, extra, groups
        )
        return in_layout(out if windows.symmetric else windows.crop(out), data_format)


for _name, _axes in {"conv2d": 2, "depthwise_conv2d": 2, "conv3d": 3}.items():
    _define_convolution(_name, _axes)
    _define_transpose(f"{_name}_transpose", _axes)
