"""Convolutions whose filters change, and their gradients. Images have their channels last.

Filters of 1 by 1 are matmuls. The others are packed at each call, for `direct` or `winograd`.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu import direct, winograd
from refluid.backends.cpu.direct import Filters, Finish, Placement
from refluid.backends.cpu.images import Image, extra_scratch, row_spans
from refluid.backends.cpu.jit.immediate import Immediate
from refluid.backends.cpu.jit.launch import (
    BLOCK,
    NativeRoutine,
    address,
    even_spans,
    launch,
    threads_for,
)
from refluid.backends.cpu.matmul import MULTIPLY, multiply
from refluid.core.dispatch import KernelFunction, higher_order_by
from refluid.ops.vision.fused import ConvParams

PACK = NativeRoutine("training_conv.pack")
DEPTHWISE_FILTER_GRADIENT = NativeRoutine("training_conv.depthwise_filter_gradient")

_SMALLEST = 16_384  # Fewer values, in and out, are done before a native call has started.
_FEWEST_CHANNELS = 8
# Winograd's transforms are not repaid by fewer channels, nor its larger filters by fewer tiles.
_WINOGRAD_CHANNELS, _WINOGRAD_TILES = 16, 128


def supports(x: Tensor, filters: Tensor, params: ConvParams, shape: Sequence[int]) -> bool:
    """For operands that fit each other, and a result of this shape that is not empty."""
    outputs, inputs, *window = filters.shape
    if x.numel() + math.prod(shape) < _SMALLEST or min(params.padding) < 0:
        return False
    if min(outputs, x.shape[1]) < _FEWEST_CHANNELS or min(*window, *params.dilations) < 1:
        return False
    if params.groups > 1 and (inputs > 1 or outputs != params.groups):
        return False
    if _is_matmul(filters, params) or max(params.strides) == 1:
        return True
    return max(params.dilations) == 1 and all(a >= b for a, b in zip(window, params.strides))


def _is_matmul(filters: Tensor, params: ConvParams) -> bool:
    return filters.shape[2:] == (1, 1) and params.groups == 1 and not any(params.padding)


def _image(tensor: Tensor) -> Image:
    batch, channels, height, width = tensor.shape
    return Image(tensor.data_ptr(), batch, height, width, channels)


def _new_images(shape: Sequence[int]) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=torch.channels_last)


def _rows(images: Tensor) -> Tensor:
    """A matrix with a row for each pixel."""
    batch, channels, height, width = images.shape
    return images.as_strided((batch * height * width, channels), (channels, 1))


def _sampled(x: Tensor, strides: Sequence[int]) -> Tensor:
    if max(strides) == 1:
        return x
    return x[:, :, :: strides[0], :: strides[1]].contiguous(memory_format=torch.channels_last)


def _matmul(images: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    batch, _, height, width = images.shape
    out = _new_images((batch, matrix.shape[1], height, width))
    multiply(_rows(images), matrix, bias, out=_rows(out))
    return out


def _pack(
    start: int, shape: Sequence[int], steps: Sequence[int], depthwise: bool, not_finite: Any
) -> Filters:
    """The filters at an address. The steps along their four axes may be negative."""
    outputs, inputs, height, width = shape
    wide = direct.panel_width(outputs)
    count = -(-outputs // wide)
    panels = torch.empty(count, height * width, inputs, wide, dtype=torch.float32, device="cpu")
    rest = panels.data_ptr(), wide, start, *shape, *steps, ctypes.addressof(not_finite)
    spans = even_spans(count, min(count, threads_for(16 * panels.numel())))
    launch([PACK.call(*span, *rest) for span in spans])
    routine = direct.DEPTHWISE if depthwise else direct.DENSE
    return Filters(panels, routine, (height, width), count, wide, inputs, outputs)


def _convolve(x: Tensor, filters: Filters, placement: Placement, out: Tensor, bias: int) -> None:
    source, target, tiles = _image(x), _image(out), winograd.tile_count(out.shape)
    if (
        filters.window == (3, 3)
        and max(*placement.strides, *placement.dilations) == 1
        and min(filters.depth, target.channels) >= _WINOGRAD_CHANNELS
        and _WINOGRAD_TILES <= tiles <= target.pixels / 2.5
    ):
        transformed, recorder = winograd.transform_panels(filters.panels), Immediate()
        operands = source, transformed, filters, placement, target, Finish(bias)
        launch(*winograd.convolve(*operands, recorder))
    else:
        launch(*direct.convolve(source, filters, placement, target, Finish(bias)))


def forward(
    x: Tensor, filters: Tensor, bias: Tensor | None, params: ConvParams, shape: Sequence[int]
) -> Tensor:
    if _is_matmul(filters, params):
        return _matmul(_sampled(x, params.strides), filters.flatten(1).t(), bias)
    out, depthwise = _new_images(shape), params.groups > 1
    packed = _pack(filters.data_ptr(), filters.shape, filters.stride(), depthwise, ctypes.c_int64())
    _convolve(x, packed, Placement(*params[:3]), out, address(bias))
    return out


def _by_torch(which: int, grad: Tensor, x: Tensor, filters: Tensor, params: ConvParams) -> Tensor:
    """The gradient of `x`, for 0, or of the filters, for 1."""
    padding, strides, dilations, groups = params
    rest = strides, padding, dilations, False, [0, 0], groups, [which == 0, which == 1, False]
    return torch.ops.aten.convolution_backward.default(grad, x, filters, None, *rest)[which]


def _input_gradient(grad: Tensor, x: Tensor, filters: Tensor, params: ConvParams) -> Tensor:
    (down, across), depthwise = params.strides, params.groups > 1
    if _is_matmul(filters, params):
        sampled = _matmul(grad, filters.flatten(1))
        if down == across == 1:
            return sampled
        out = _new_images(x.shape).zero_()
        out[:, :, ::down, ::across] = sampled
        return out
    outputs, inputs, height, width = filters.shape
    first, second, row_step, column_step = filters.stride()
    channels = (outputs, 1) if depthwise else (inputs, outputs)
    steps = (first, 0) if depthwise else (second, first)
    backwards, not_finite = (*steps, -down * row_step, -across * column_step), ctypes.c_int64()

    def mirrored(rows: range, columns: range) -> Filters:
        start = address(filters, rows[-1] * row_step + columns[-1] * column_step)
        return _pack(start, (*channels, len(rows), len(columns)), backwards, depthwise, not_finite)

    phases = [
        [mirrored(range(top, height, down), range(left, width, across)) for left in range(across)]
        for top in range(down)
    ]
    if not_finite:  # The zeros around `grad` would carry it to pixels that the tap never meets.
        return _by_torch(0, grad, x, filters, params)
    out = _new_images(x.shape)
    if down == across == 1:
        triples = zip((height, width), params.dilations, params.padding)
        before = [(size - 1) * dilation - padding for size, dilation, padding in triples]
        _convolve(grad, phases[0][0], Placement(before, (1, 1), params.dilations), out, 0)
        return out
    operands = _image(grad), phases, params.padding, _image(out), Finish()
    for each in direct.convolve_transposed(*operands):
        launch(*each)
    return out


def _sum_of_outer_products(a: Tensor, b: Tensor) -> Tensor:
    """`a.T @ b` of contiguous matrices. Threads share the rows if the result is small."""
    (count, rows), width = a.shape, b.shape[1]
    if width < min(rows, 64):  # The columns should fill the vectors of a tile.
        return _sum_of_outer_products(b, a).t().contiguous()
    if rows * width > BLOCK:
        return multiply(a.t(), b)
    spans = even_spans(count, min(count, threads_for(count * rows * width)))
    shares, chains = a.new_empty(len(spans), rows, width), []
    for index, (first, last) in enumerate(spans):
        out = address(shares, index * rows * width), width
        factors = address(a, first * rows), 1, rows, address(b, first * width), width, 1
        chains.append(MULTIPLY.call(0, rows, 0, width, *out, *factors, 0, 0, last - first, 0))
    launch(chains)
    return shares.sum(0)


def _filter_gradient(grad: Tensor, x: Tensor, filters: Tensor, params: ConvParams) -> Tensor:
    if _is_matmul(filters, params):
        pixels = _rows(_sampled(x, params.strides))
        return _sum_of_outer_products(_rows(grad), pixels).view(filters.shape)
    if params.groups == 1:
        return _by_torch(1, grad, x, filters, params)
    passed, size = _image(grad), filters.numel()
    spans = row_spans(passed, 4 * passed.pixels * size)
    shares = x.new_empty(len(spans), *filters.shape)
    images = x.data_ptr(), *x.shape[2:], passed.address, *passed[2:]
    rest = *images, *params.padding, *params.strides, *params.dilations, *filters.shape[2:]
    chains = [
        DEPTHWISE_FILTER_GRADIENT.call(*span, address(shares, index * size), *rest)
        for index, span in enumerate(spans)
    ]
    launch(chains, extra_scratch(size))
    return shares.sum(0)


def _again(ctx: Any) -> tuple[Callable[..., Tensor], Sequence[Tensor]]:
    padding, strides, dilations, groups = ctx.params

    def plain(x: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
        return torch.conv2d(x, filters, bias, strides, padding, dilations, groups)

    return plain, ctx.saved_tensors


class Convolution(KernelFunction):
    """`forward`, with gradients."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *tensors, ctx.params, _ = arguments
        ctx.save_for_backward(*tensors)
        return forward(*arguments)

    @staticmethod
    @higher_order_by(_again)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad = grad.contiguous(memory_format=torch.channels_last)
        x, filters, _ = ctx.saved_tensors
        operands = grad, x, filters, ctx.params
        for_x, for_filters, for_bias = ctx.needs_input_grad[:3]
        # The input's comes last, so that it is still in the cache for the layer before.
        filters_grad = _filter_gradient(*operands) if for_filters else None
        bias_grad = _rows(grad).sum(0) if for_bias else None
        return _input_gradient(*operands) if for_x else None, filters_grad, bias_grad, None, None
