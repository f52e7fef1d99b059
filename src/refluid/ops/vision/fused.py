"""What the compiler makes of convolutions, batch norms and the operators that follow them.

`LodSource` is there for its LoD alone: a fused sum has that of its first term.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refluid.core.primitive import Tag, operator
from refluid.core.shapes import axis_size, like_input
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet
from refluid.ir import VarSpec
from refluid.ops.math.elementwise import broadcast_shape
from refluid.ops.state.places import shard_sizes
from refluid.ops.vision.convolution import conv_shape, padded_for
from refluid.ops.vision.epilogue import IDENTITY, Epilogue
from refluid.ops.vision.layouts import Layout, channels_first, in_layout, per_channel
from refluid.ops.vision.normalization import normalize_batch
from refluid.ops.vision.windows import PaddingAlgorithm, sliding_windows


class ConvParams(NamedTuple):
    """Where the windows fall, in the order that oneDNN takes it. Both ends get the padding."""

    padding: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    groups: int


def _convolve_shape(
    x: VarSpec, weight: VarSpec, bias: VarSpec | None, residual: VarSpec | None
) -> VarSpec:
    # A residual may broadcast the result.
    return x.with_shape(*(-1, -1) if residual else (axis_size(x, 0), axis_size(weight, 0)), -1, -1)


@operator("X, Filter, Bias, Residual -> Out", infer=_convolve_shape, internal=True)
def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    *,
    params: ConvParams,
    epilogue: Epilogue = IDENTITY,
) -> Tensor:
    """`epilogue(conv2d(x, weight) + bias + residual)`, for `x` of shape [N, C, H, W]."""
    padding, strides, dilations, groups = params
    out = torch.conv2d(x, weight, bias, strides, padding, dilations, groups)
    return epilogue.finish(out, residual)


def _batch_norm_shape(
    x: VarSpec, residual: VarSpec | None, *vectors: VarSpec
) -> tuple[VarSpec, ...]:
    return x.with_shape(*[-1] * x.rank) if residual else x, *vectors[2:]


@operator(
    "X, Residual, Scale, Bias, Mean, Variance -> Y, MeanOut, VarianceOut",
    infer=_batch_norm_shape,
    no_grad=["Mean", "Variance"],
    internal=True,
)
def batch_norm_train(
    x: Tensor,
    residual: Tensor | None,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    momentum: float,
    epsilon: float,
    epilogue: Epilogue = IDENTITY,
) -> tuple[Tensor, Tensor, Tensor]:
    """`normalize_batch`, then the residual and the epilogue."""
    y, mean, variance = normalize_batch(x, scale, bias, mean, variance, momentum, epsilon)
    return epilogue.finish(y, residual), mean, variance


def residual_for(x: Tensor, residual: Tensor | None, layout: Layout) -> Tensor | None:
    if residual is None:
        return None
    if (residual.dtype, residual.ndim) != (x.dtype, x.ndim):
        raise EnforceNotMet("what is added to the result has another dtype or rank than declared")
    return channels_first(residual, layout)


def with_residual(x: VarSpec, residual: VarSpec | None) -> VarSpec:
    return broadcast_shape(x, residual, axis=-1) if residual else x


def _fused_conv_shape(
    x: VarSpec, residual: VarSpec | None, _: Any, weight: VarSpec, **attrs: Any
) -> VarSpec:
    del attrs["epilogue"]
    return with_residual(conv_shape(x, weight, **attrs), residual)


@operator(
    "Input, Residual, LodSource, Filter, Bias -> Output",
    infer=_fused_conv_shape,
    lod_from="LodSource",
    no_grad=["LodSource"],
    tags={Tag.CONVOLUTION},
    weights=["Filter"],
    internal=True,
)
def fused_conv2d(
    x: Tensor,
    residual: Tensor | None,
    lod_source: Tensor,
    weight: Tensor,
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
    window = weight.shape[2:]
    x, residual = channels_first(x, data_format), residual_for(x, residual, data_format)
    windows = sliding_windows(x.shape[2:], window, strides, paddings, padding_algorithm, dilations)
    x, padding = padded_for(x, windows)
    params = ConvParams(padding, strides, windows.dilations, groups)
    out = convolve(x, weight, bias, residual, params=params, epilogue=epilogue)
    return in_layout(out, data_format)


@operator(
    "X, Residual, LodSource, Scale, Bias, Mean, Variance -> Y, MeanOut, VarianceOut",
    infer=lambda x, residual, *others: (with_residual(x, residual), *others[-2:]),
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
    x, residual = channels_first(x, data_layout), residual_for(x, residual, data_layout)
    y, mean, variance = batch_norm_train(
        x,
        residual,
        scale,
        bias,
        mean,
        variance,
        momentum=momentum,
        epsilon=epsilon,
        epilogue=epilogue,
    )
    return in_layout(y, data_layout), mean, variance


@operator(
    "X, Residual, LodSource, Scale, Bias, Mean, Variance, Places -> Y, MeanOut, VarianceOut",
    infer=lambda x, residual, *others: (with_residual(x, residual), *others[-3:-1]),
    lod_from={"Y": "LodSource"},
    no_grad=["LodSource", "Mean", "Variance", "Places"],
    internal=True,
)
def batch_norm_by_place(
    x: Ragged,
    residual: Tensor | None,
    lod_source: Tensor,
    scale: Tensor,
    bias: Tensor,
    means: list[Tensor],
    variances: list[Tensor],
    places: Ragged,
    *,
    depth: int,
    momentum: float,
    epsilon: float,
    data_layout: Layout,
    epilogue: Epilogue = IDENTITY,
) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """`fused_batch_norm` on a joined batch, each shard of which has its own statistics."""
    image = channels_first(x.rows, data_layout)
    found = [
        batch_norm_train(shard, None, scale, bias, *own, momentum=momentum, epsilon=epsilon)
        for shard, *own in zip(image.split(shard_sizes(x, places, depth)), means, variances)
    ]
    ys, means, variances = map(list, zip(*found))
    y = epilogue.finish(torch.cat(ys), residual_for(image, residual, data_layout))
    return in_layout(y, data_layout), means, variances


@operator(
    "Filter, FilterBias, Scale, Bias, Mean, Variance -> NewFilter, NewBias",
    infer=lambda weight, own_bias, scale: (
        weight or scale.with_shape(*scale.shape, 1, 1, 1),
        scale,
    ),
    internal=True,
)
def fold_into_filter(
    weight: Tensor | None,
    own_bias: Tensor | None,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    *,
    epsilon: float = 0.0,
    transposed: bool = False,
) -> tuple[Tensor, Tensor]:
    """The filter and bias that also do the work of a frozen batch norm or an affine_channel.

    With no filter to start from, it gives a depthwise one of 1 by 1.
    """
    weight = scale.new_ones(len(scale), 1, 1, 1) if weight is None else weight
    if mean is not None and variance is not None:
        scale = scale * torch.rsqrt(variance + epsilon)
        bias = bias - mean * scale
    bias = bias if own_bias is None else bias + own_bias * scale
    return weight * per_channel(scale, weight.ndim + (not transposed)), bias


@operator("X -> Out", infer=like_input, lod_from="X", internal=True)
def to_channels_last(x: Tensor) -> Tensor:
    """The same [N, C, H, W] values. A backend that prefers the channels last lays them out so."""
    return x
