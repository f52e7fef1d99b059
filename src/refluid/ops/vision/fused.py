"""What the compiler makes of convolutions, batch norms and the operators that follow them.

`LodSource` is there for its LoD alone: a fused sum has that of its first term.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from refluid import kernels
from refluid.core.primitive import Tag, operator
from refluid.core.shapes import like_input
from refluid.errors import EnforceNotMet
from refluid.ir import VarSpec
from refluid.kernels import IDENTITY, ConvParams, Epilogue, PackedFilter
from refluid.ops.math.elementwise import broadcast
from refluid.ops.vision.convolution import conv_shape, padded_for
from refluid.ops.vision.layouts import Layout, channels_first, in_layout, per_channel
from refluid.ops.vision.windows import PaddingAlgorithm, sliding_windows


def _residual_for(x: Tensor, residual: Tensor | None, layout: Layout) -> Tensor | None:
    if residual is None:
        return None
    if (residual.dtype, residual.ndim) != (x.dtype, x.ndim):
        raise EnforceNotMet("what is added to the result has another dtype or rank than declared")
    return channels_first(residual, layout)


def _with_residual(x: VarSpec, residual: VarSpec | None) -> VarSpec:
    return broadcast(x, residual, axis=-1) if residual else x


def _fused_conv_shape(
    x: VarSpec, residual: VarSpec | None, _: Any, weight: VarSpec, **attrs: Any
) -> VarSpec:
    del attrs["epilogue"]
    return _with_residual(conv_shape(x, weight, **attrs), residual)


@operator(
    "Input, Residual, LodSource, Filter, Bias -> Output",
    infer=_fused_conv_shape,
    lod_from="LodSource",
    no_grad=["LodSource"],
    tags={Tag.CONVOLUTION},
    internal=True,
)
def fused_conv2d(
    x: Tensor,
    residual: Tensor | None,
    lod_source: Tensor,
    weight: Tensor | PackedFilter,
    bias: Tensor | None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    padding_algorithm: PaddingAlgorithm,
    dilations: Sequence[int],
    groups: int,
    data_format: Layout,
    epilogue: Epilogue = IDENTITY,
) -> Tensor:
    window = (weight.original if isinstance(weight, PackedFilter) else weight).shape[2:]
    x, residual = channels_first(x, data_format), _residual_for(x, residual, data_format)
    windows = sliding_windows(x.shape[2:], window, strides, paddings, padding_algorithm, dilations)
    x, padding = padded_for(x, windows)
    placement = ConvParams(padding, strides, windows.dilations, groups)
    return in_layout(kernels.convolve(x, weight, placement, bias, residual, epilogue), data_format)


@operator(
    "X, Residual, LodSource, Scale, Bias, Mean, Variance -> Y, MeanOut, VarianceOut",
    infer=lambda x, residual, *others: (_with_residual(x, residual), *others[-2:]),
    lod_from={"Y": "LodSource"},
    no_grad=["LodSource", "Mean", "Variance"],
    internal=True,
)
def fused_batch_norm(
    x: Tensor,
    residual: Tensor | None,
    lod_source: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    momentum: float,
    epsilon: float,
    data_layout: Layout,
    epilogue: Epilogue = IDENTITY,
) -> tuple[Tensor, Tensor, Tensor]:
    x, residual = channels_first(x, data_layout), _residual_for(x, residual, data_layout)
    y, mean, variance = kernels.batch_norm(
        x, scale, bias, mean, variance, momentum, epsilon, residual, epilogue
    )
    return in_layout(y, data_layout), mean, variance


@operator(
    "Filter, FilterBias, Scale, Bias, Mean, Variance -> NewFilter, NewBias",
    infer=lambda weight, own_bias, scale: (weight, scale),
    internal=True,
)
def fold_into_filter(
    weight: Tensor,
    own_bias: Tensor | None,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    *,
    epsilon: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The filter and bias that also do the work of a frozen batch norm or an affine_channel."""
    if mean is not None and variance is not None:
        scale = scale * torch.rsqrt(variance + epsilon)
        bias = bias - mean * scale
    bias = bias if own_bias is None else bias + own_bias * scale
    return weight * per_channel(scale, weight.ndim + 1), bias


@operator("X -> Out", infer=lambda weight: weight, internal=True)
def pack_filter(weight: Tensor) -> PackedFilter:
    return PackedFilter(weight)


@operator("X -> Out", infer=like_input, lod_from="X", internal=True)
def to_channels_last(x: Tensor) -> Tensor:
    return kernels.channels_last(x)
