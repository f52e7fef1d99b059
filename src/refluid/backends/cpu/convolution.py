"""Convolution of images, with bias, residual and activation. It prefers the channels last.

Frozen filters come here only where `conv_chains.py` has declined them.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

from refluid.backends.common.packing import is_packed, memoized
from refluid.backends.cpu import winograd
from refluid.backends.cpu.jit.launch import contiguous
from refluid.core.dispatch import higher_order_by, needs_grad
from refluid.ops.vision.epilogue import Epilogue
from refluid.ops.vision.fused import ConvParams, convolve, to_channels_last

_HAS_ONEDNN = torch.backends.mkldnn.is_available()
# Winograd's transforms are not repaid by fewer channels, nor its larger filters by fewer tiles.
_FEWEST_CHANNELS, _FEWEST_TILES_UNPACKED = 32, 512


@to_channels_last.kernel("cpu", torch.float32, when=lambda images: images.dim() == 4)
def channels_last(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)


@convolve.kernel("cpu", torch.float32)
def _convolve(
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    *,
    params: ConvParams,
    epilogue: Epilogue,
) -> Tensor:
    shape = _result_shape(x, filters, params)
    # Whatever does not fit is left for torch to broadcast or to refuse.
    if not shape or (bias is not None and bias.shape != shape[1:2]):
        return NotImplemented
    padding, bias = params.padding, contiguous(bias)
    frozen = is_packed(filters) and not needs_grad(x, filters, bias, residual)
    if frozen and (residual is None or residual.shape == shape):
        x, residual = channels_last(x), None if residual is None else channels_last(residual)
        if _HAS_ONEDNN:
            return _onednn(x, filters, params, bias, residual, epilogue)
    elif _suits_winograd(filters, params, shape):
        out = _Winograd.apply(channels_last(x), filters, bias, padding, shape)
        return epilogue.finish(out, residual)
    return NotImplemented


def _result_shape(x: Tensor, filters: Tensor, params: ConvParams) -> tuple[int, ...] | None:
    """None, if the result is empty or there is none."""
    if not (x.dim() == filters.dim() == 4 and x.numel()):
        return None
    (count, channels, *sizes), (outputs, inputs, *window) = x.shape, filters.shape
    sizes = [
        (size + 2 * padding - dilation * (width - 1) - 1) // stride + 1
        for size, width, padding, stride, dilation in zip(sizes, window, *params[:3])
    ]
    fits = channels == inputs * params.groups and min(outputs, *sizes) > 0
    return (count, outputs, *sizes) if fits else None


def _onednn(
    x: Tensor,
    filters: Tensor,
    params: ConvParams,
    bias: Tensor | None,
    residual: Tensor | None,
    epilogue: Epilogue,
) -> Tensor:
    def blocked(weight: Tensor) -> Tensor:
        return torch.ops.mkldnn._reorder_convolution_weight(weight.detach(), *params, x.shape)

    fused = torch.ops.mkldnn._convolution_pointwise
    arguments = memoized(filters, blocked, key=params), bias, *params
    # oneDNN's own relu and clip turn NaN into 0.
    if residual is not None:
        out = fused.binary(x, residual, *arguments, "add", 1.0, None, [], "")
    elif 0 < epilogue.negative_slope < 1:
        return fused.default(x, *arguments, "leaky_relu", [epilogue.negative_slope], "")
    else:
        out = fused.default(x, *arguments, "none", [], "")
    return epilogue.finish(out, None)


def _suits_winograd(filters: Tensor, params: ConvParams, shape: Sequence[int]) -> bool:
    """Whether it applies, to enough tiles that are mostly full."""
    outputs, inputs, *window = filters.shape
    if window != [3, 3] or max(*params.strides, *params.dilations, params.groups) > 1:
        return False
    pixels = math.prod(shape) // outputs
    return (
        min(outputs, inputs) >= _FEWEST_CHANNELS
        and _FEWEST_TILES_UNPACKED <= winograd.tile_count(shape) <= pixels / 2.5
    )


def _convolution_again(ctx: Any) -> tuple[Callable[..., Tensor], Sequence[Tensor]]:
    return partial(torch.conv2d, padding=ctx.padding), ctx.saved_tensors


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
        ctx.save_for_backward(x, filters, bias)
        out = winograd.convolve(x, winograd.transform(filters), padding, shape, bias)
        return torch.conv2d(x, filters, bias, 1, padding) if out is None else out

    @staticmethod
    @higher_order_by(_convolution_again)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, filters, _ = ctx.saved_tensors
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
