"""Normalisation over the batch, groups of channels, neighbouring channels, or a weight's norm."""

import math
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.dispatch import needs_grad
from refluid.core.modes import is_transformed
from refluid.core.primitive import operator
from refluid.core.shapes import product, require_shape
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.math.activations import elu, leaky_relu
from refluid.ops.vision.layouts import (
    Layout,
    channel_count,
    channels_first,
    image_sizes,
    in_layout,
    per_channel,
)


def _check_channels(x: VarSpec, layout: Layout, **vectors: VarSpec | None) -> None:
    require(x.rank >= 2, "X needs an axis for the batch and one for the channels")
    for slot, vector in vectors.items():
        if vector is not None:
            require_shape(slot, vector.shape, [channel_count(x.shape, layout)])


def _batch_norm_shape(
    x: VarSpec,
    scale: VarSpec,
    bias: VarSpec,
    mean: VarSpec,
    variance: VarSpec,
    *,
    data_layout: Layout,
) -> tuple[VarSpec, VarSpec, VarSpec]:
    _check_channels(x, data_layout, Scale=scale, Bias=bias, Mean=mean, Variance=variance)
    return x, mean, variance


def uses_running_statistics(
    is_test: bool, use_global_stats: bool, trainable_statistics: bool
) -> bool:
    return use_global_stats or (is_test and not trainable_statistics)


def _batch_norm(x: Tensor, scale: Tensor, bias: Tensor, *rest: Any) -> Tensor:
    """One image is flattened: torch's CPU gradient can mistake its layout, or its gradient's."""
    rest = *rest, True  # cuDNN may be used
    # A trace is run on other batches, and a transform hides what needs a gradient.
    traced = is_transformed()
    at_risk = traced or (x.shape[0] == 1 and needs_grad(x, scale, bias))
    if not (at_risk and x.is_cpu and x.dim() > 3):
        return torch.batch_norm(x, scale, bias, *rest)
    if traced or x.stride(1) != 1:
        return torch.batch_norm(x.flatten(2), scale, bias, *rest).reshape_as(x)
    pixels = x.movedim(1, -1)
    y = torch.batch_norm(pixels.flatten(0, -2), scale, bias, *rest)
    return y.reshape_as(pixels).movedim(-1, 1)


def normalize_batch(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    epsilon: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The standardized channels (axis 1), and the next running mean and biased variance.

    With one value for each channel there are no statistics, and nothing changes.
    """
    count = x.numel() // x.shape[1]
    if count <= 1:
        return x.clone(), mean, variance
    # Torch updates these two in place, and with the unbiased variance.
    unbiasing = count / (count - 1)
    moved, unbiased = mean.clone(), variance * unbiasing
    if x.is_cpu:
        # With the channels last, torch's CPU kernel loses the last digits of a large mean.
        origin = x.detach()[0].reshape(x.shape[1], -1)[:, 0]
        x = x - origin.view(-1, *[1] * (x.dim() - 2))
    y = _batch_norm(x, scale, bias, moved, unbiased, True, 1 - momentum, epsilon)
    if x.is_cpu:
        moved = moved + (1 - momentum) * origin
    return y, moved, unbiased / unbiasing


@operator(
    "X, Scale, Bias, Mean, Variance, MomentumTensor -> Y, MeanOut, VarianceOut",
    infer=_batch_norm_shape,
    lod_from={"Y": "X"},
    scratch=["SavedMean", "SavedVariance"],
    no_grad=["Mean", "Variance", "MomentumTensor"],
)
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    momentum_tensor: Tensor | None,
    *,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    data_layout: Layout = "NCHW",
) -> tuple[Tensor, Tensor, Tensor]:
    """Standardise each channel, and give the next running mean and (biased) variance.

    In training, a batch with one value for each channel passes through unchanged.
    """
    image = channels_first(x, data_layout)
    if uses_running_statistics(is_test, use_global_stats, trainable_statistics):
        y = _batch_norm(image, scale, bias, mean, variance, False, 0.0, epsilon)
        return in_layout(y, data_layout), mean, variance
    momentum = momentum if momentum_tensor is None else momentum_tensor.item()
    y, mean, variance = normalize_batch(image, scale, bias, mean, variance, momentum, epsilon)
    return in_layout(y, data_layout), mean, variance


@operator(
    "X, Scale, Bias, Mean, Variance, MomentumTensor -> Y, MeanOut, VarianceOut",
    infer=_batch_norm_shape,
    lod_from={"Y": "X"},
    scratch=["SavedMean", "SavedVariance"],
    no_grad=["Mean", "Variance", "MomentumTensor"],
    refuses={"use_sync_bn": False},
)
def inplace_abn(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    momentum_tensor: Tensor | None,
    *,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    data_layout: Layout = "NCHW",
    activation: Literal["", "identity", "leaky_relu", "elu"] = "",
    alpha: float = 0.1,
) -> tuple[Tensor, Tensor, Tensor]:
    """`batch_norm`, and then an activation."""
    y, mean, variance = batch_norm(
        x,
        scale,
        bias,
        mean,
        variance,
        momentum_tensor,
        momentum=momentum,
        epsilon=epsilon,
        is_test=is_test,
        use_global_stats=use_global_stats,
        trainable_statistics=trainable_statistics,
        data_layout=data_layout,
    )
    if activation in ("leaky_relu", "elu"):
        y = {"leaky_relu": leaky_relu, "elu": elu}[activation](y, alpha=alpha)
    return y, mean, variance


def _channel_affine_shape(
    x: VarSpec, scale: VarSpec, bias: VarSpec, *, data_layout: Layout = "NCHW"
) -> VarSpec:
    _check_channels(x, "NCHW" if data_layout == "NCHW" else "NHWC", Scale=scale, Bias=bias)
    return x


@operator("X, Scale, Bias -> Out", infer=_channel_affine_shape, lod_from="X")
def affine_channel(
    x: Tensor, scale: Tensor, bias: Tensor, *, data_layout: Layout = "AnyLayout"
) -> Tensor:
    """Multiply each channel by its scale and add its bias."""
    if data_layout != "NCHW":  # Here alone, Fluid takes AnyLayout to have the channels last.
        return x * scale + bias
    return x * per_channel(scale, x.ndim) + per_channel(bias, x.ndim)


def _standardize_groups(
    x: Tensor, groups: int, scale: Tensor | None, bias: Tensor | None, epsilon: float
) -> Tensor:
    """`torch.group_norm`, whose mean of squares, forward and backward, cannot bear an offset."""
    rows = x.flatten(1).unflatten(1, (groups, -1))
    shifted = rows - rows.detach()[:, :, :1]
    return torch.group_norm(shifted.reshape_as(x), groups, scale, bias, epsilon)


@operator(
    "X, Scale, Bias -> Y",
    infer=_channel_affine_shape,
    lod_from="X",
    scratch=["SavedMean", "SavedVariance"],
)
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    """Standardise each channel of each image."""
    return _standardize_groups(x, x.shape[1], scale, bias, epsilon)


def _group_norm_shape(
    x: VarSpec, scale: VarSpec | None, bias: VarSpec | None, *, groups: int, data_layout: Layout
) -> VarSpec:
    _check_channels(x, data_layout, Scale=scale, Bias=bias)
    channels = channel_count(x.shape, data_layout)
    require(
        groups > 0 and not 0 <= channels < groups, f"{channels} channels make no {groups} groups"
    )
    return x


@operator(
    "X, Scale, Bias -> Y", infer=_group_norm_shape, lod_from="X", scratch=["Mean", "Variance"]
)
def group_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_layout: Layout = "NCHW",
) -> Tensor:
    """Standardise each group of channels of each image. The last group may be smaller."""
    x = channels_first(x, data_layout)
    channels = x.shape[1]
    # Torch's gradient fails when there is a bias and no scale.
    scale = x.new_ones(channels) if scale is None else scale
    if channels % groups == 0:
        return in_layout(_standardize_groups(x, groups, scale, bias, epsilon), data_layout)
    parts = x.split(math.ceil(channels / groups), 1)
    y = torch.cat([_standardize_groups(part, 1, None, None, epsilon) for part in parts], 1)
    y = y * per_channel(scale, y.ndim)
    return in_layout(y if bias is None else y + per_channel(bias, y.ndim), data_layout)


def _lrn_shape(x: VarSpec, *, n: int) -> tuple[VarSpec, VarSpec]:
    image_sizes(x.shape, "NCHW", 2)
    require(n > 0 and n % 2, f"n must be positive and odd, not {n}")
    return x, x


@operator("X -> Out, MidOut", infer=_lrn_shape, lod_from={"Out": "X"})
def lrn(
    x: Tensor,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: Layout = "AnyLayout",
) -> tuple[Tensor, Tensor]:
    """Divide by (k + alpha * the sum of squares over n neighbouring channels) ** beta."""
    x = channels_first(x, data_format)
    squares = F.pad(x.square(), [0, 0, 0, 0, n // 2, n // 2])
    base = k + alpha * sum(squares.narrow(1, start, x.shape[1]) for start in range(n))
    assert isinstance(base, Tensor)
    return in_layout(x * base.pow(-beta), data_format), in_layout(base.detach(), data_format)


def _spectral_norm_shape(
    weight: VarSpec, u: VarSpec, v: VarSpec, *, dim: int, power_iters: int
) -> VarSpec:
    require(weight.rank >= 2 and dim in (0, 1), "Weight needs two axes or more, and dim is 0 or 1")
    require(power_iters >= 0, f"power_iters cannot be {power_iters}")
    require_shape("U", [product(u.shape)], [weight.shape[dim]])
    require_shape("V", [product(v.shape)], [product(weight.shape[:dim] + weight.shape[dim + 1 :])])
    return weight


@operator("Weight, U, V -> Out", infer=_spectral_norm_shape, lod_from="Weight", no_grad=["U", "V"])
def spectral_norm(
    weight: Tensor, u: Tensor, v: Tensor, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Tensor:
    """Divide by the largest singular value, estimated by power iteration from U and V.

    The gradient is Fluid's, which is not the derivative: it scales each element on its own.
    """
    moved = weight.movedim(dim, 0)
    matrix, u, v = moved.detach().flatten(1), u.flatten(), v.flatten()
    for _ in range(power_iters):
        v = u @ matrix
        v = v / (v.norm() + eps)
        u = matrix @ v
        u = u / (u.norm() + eps)
    sigma = u @ matrix @ v
    out = matrix / sigma
    if weight.requires_grad or is_transformed():
        derivative = (1 - torch.outer(u, v) * out.sum()) / sigma
        out = out + (moved.flatten(1) - matrix) * derivative
    return out.reshape(moved.shape).movedim(0, dim)
