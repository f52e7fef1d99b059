"""Convolution of images, with bias, residual and activation. It prefers the channels last."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

from refluid.core.dispatch import first_order, needs_grad, supports_kernel
from refluid.kernels import winograd
from refluid.kernels.launch import contiguous
from refluid.kernels.rectifiers import IDENTITY, Epilogue

_HAS_ONEDNN = torch.backends.mkldnn.is_available()
# Winograd's transforms are not repaid by fewer channels, nor its larger filters by fewer tiles.
_FEWEST_CHANNELS, _FEWEST_TILES, _FEWEST_TILES_UNPACKED = 32, 4, 512


class ConvParams(NamedTuple):
    """Where the windows fall, in the order that oneDNN takes it. Both ends get the padding."""

    padding: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    groups: int


class PackedFilter:
    """Filters that no longer change. Each kernel's layout of them is made on first use."""

    def __init__(self, original: Tensor) -> None:
        self.original = original
        self._blocked: dict[ConvParams, Tensor] = {}

    def blocked(self, placement: ConvParams, input_shape: Sequence[int]) -> Tensor:
        if placement not in self._blocked:
            reorder = torch.ops.mkldnn._reorder_convolution_weight
            self._blocked[placement] = reorder(self.original.detach(), *placement, input_shape)
        return self._blocked[placement]

    @cached_property
    def transformed(self) -> Tensor:
        return winograd.transform(self.original)


def channels_last(images: Tensor) -> Tensor:
    """The same [N, C, H, W] values, laid out as the processor's kernels like them."""
    if images.dim() == 4 and supports_kernel(images):
        return images.contiguous(memory_format=torch.channels_last)
    return images


def convolve(
    x: Tensor,
    weight: Tensor | PackedFilter,
    placement: ConvParams,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    epilogue: Epilogue = IDENTITY,
) -> Tensor:
    """`epilogue(conv2d(x, weight) + bias + residual)`, for `x` of shape [N, C, H, W]."""
    filters = weight.original if isinstance(weight, PackedFilter) else weight
    tensors = x, filters, bias, residual
    shape = supports_kernel(*tensors) and _result_shape(x, filters, placement)
    # Whatever does not fit is left for torch to broadcast or to refuse.
    if shape and (bias is None or bias.shape == shape[1:2]):
        padding, bias = placement.padding, contiguous(bias)
        fixed = not needs_grad(*tensors) and (residual is None or residual.shape == shape)
        if isinstance(weight, PackedFilter) and fixed:
            x, residual = channels_last(x), None if residual is None else channels_last(residual)
            ending = bias, residual, epilogue
            if _suits_winograd(filters, placement, shape, _FEWEST_TILES):
                out = winograd.convolve(x, weight.transformed, padding, shape, *ending)
                if out is not None:
                    return out
            if _HAS_ONEDNN:
                return _onednn(x, weight, placement, *ending)
        elif _suits_winograd(filters, placement, shape, _FEWEST_TILES_UNPACKED):
            out = _Winograd.apply(channels_last(x), filters, bias, padding, shape)
            return epilogue.finish(out, residual)
    padding, strides, dilations, groups = placement
    out = torch.conv2d(x, filters, bias, strides, padding, dilations, groups)
    return epilogue.finish(out, residual)


def _result_shape(x: Tensor, filters: Tensor, placement: ConvParams) -> tuple[int, ...] | None:
    """None, if the result is empty or there is none."""
    if not (x.dim() == filters.dim() == 4 and x.numel()):
        return None
    (count, channels, *sizes), (outputs, inputs, *window) = x.shape, filters.shape
    sizes = [
        (size + 2 * padding - dilation * (width - 1) - 1) // stride + 1
        for size, width, padding, stride, dilation in zip(sizes, window, *placement[:3])
    ]
    fits = channels == inputs * placement.groups and min(outputs, *sizes) > 0
    return (count, outputs, *sizes) if fits else None


def _onednn(
    x: Tensor,
    weight: PackedFilter,
    placement: ConvParams,
    bias: Tensor | None,
    residual: Tensor | None,
    epilogue: Epilogue,
) -> Tensor:
    fused = torch.ops.mkldnn._convolution_pointwise
    arguments = weight.blocked(placement, x.shape), bias, *placement
    # oneDNN's own relu and clip turn NaN into 0.
    if residual is not None:
        out = fused.binary(x, residual, *arguments, "add", 1.0, None, [], "")
    elif 0 < epilogue.slope < 1:
        return fused.default(x, *arguments, "leaky_relu", [epilogue.slope], "")
    else:
        out = fused.default(x, *arguments, "none", [], "")
    return epilogue.finish(out, None)


def _suits_winograd(
    filters: Tensor, placement: ConvParams, shape: Sequence[int], least: int
) -> bool:
    """Whether it applies, to `least` tiles or more that are mostly full."""
    outputs, inputs, *window = filters.shape
    if window != [3, 3] or max(*placement.strides, *placement.dilations, placement.groups) > 1:
        return False
    pixels = math.prod(shape) // outputs
    return (
        min(outputs, inputs) >= _FEWEST_CHANNELS
        and least <= winograd.tile_count(shape) <= pixels / 2.5
    )


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        filters: Tensor,
        bias: Tensor | None,
        padding: Sequence[int],
        shape: Sequence[int],
    ) -> Tensor:
        ctx.padding = padding
        ctx.save_for_backward(x, filters)
        out = winograd.convolve(x, winograd.transform(filters), padding, shape, bias)
        return torch.conv2d(x, filters, bias, 1, padding) if out is None else out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, filters = ctx.saved_tensors
        grad = grad.contiguous(memory_format=torch.channels_last)
        for_x, for_filters, for_bias = ctx.needs_input_grad[:3]
        return (
            _input_gradient(x, filters, ctx.padding, grad) if for_x else None,
            # By Winograd's method, a tap's gradient would read pixels that the tap never meets.
            conv2d_weight(x, filters.shape, grad, padding=ctx.padding) if for_filters else None,
            grad.sum((0, 2, 3)) if for_bias else None,
            None,
            None,
        )


def _input_gradient(x: Tensor, filters: Tensor, padding: Sequence[int], grad: Tensor) -> Tensor:
    mirrored = winograd.transform(filters.flip(2, 3).transpose(0, 1))
    out = winograd.convolve(grad, mirrored, [2 - amount for amount in padding], x.shape)
    return conv2d_input(x.shape, filters, grad, padding=padding) if out is None else out
