"""Convolutions whose filters change, and their gradients. Images have their channels last.

The filters are packed at each call, for `direct` or `winograd`. They are dense or depthwise.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu import direct, filter_gradient, winograd
from refluid.backends.cpu.direct import Filters, Finish, Placement
from refluid.backends.cpu.images import Image, Strided, gather
from refluid.backends.cpu.jit.immediate import Immediate
from refluid.backends.cpu.jit.launch import NativeRoutine, address, even_spans, threads_for
from refluid.core.dispatch import KernelFunction, higher_order_by
from refluid.ops.vision.fused import ConvParams

PACK = NativeRoutine("training_conv.pack")

_SMALLEST = 16_384  # Fewer values, in and out, are done before a native call has started.
_FEWEST_OUTPUTS = 8
# Winograd's transforms are not repaid by fewer channels, nor its larger filters by fewer tiles.
_WINOGRAD_CHANNELS, _WINOGRAD_TILES = 16, 128


def supports(x: Tensor, filters: Tensor, params: ConvParams, shape: Sequence[int]) -> bool:
    """For operands that fit each other, and a result of this shape that is not empty."""
    outputs, inputs, *window = filters.shape
    if x.numel() + math.prod(shape) < _SMALLEST or min(params.padding) < 0:
        return False
    if outputs < _FEWEST_OUTPUTS or min(*window, *params.dilations) < 1:
        return False
    if params.groups > 1 and (inputs > 1 or outputs != params.groups):
        return False
    return max(params.strides) == 1 or max(params.dilations) == 1


def _is_depthwise(x: Image, weight: Any) -> bool:
    return weight.shape[1] != x.channels


def _pack(
    recorder: Any,
    start: int,
    shape: Sequence[int],
    steps: Sequence[int],
    depthwise: bool,
    not_finite: int = 0,
) -> Filters:
    """The filters at an address. The steps along their four axes may be negative."""
    outputs, inputs, height, width = shape
    wide = direct.panel_width(outputs)
    count = -(-outputs // wide)
    panels = recorder.empty(count, height * width, inputs, wide)
    rest = panels.data_ptr(), wide, start, *shape, *steps, not_finite
    spans = even_spans(count, min(count, threads_for(16 * panels.numel())))
    recorder.launch([PACK.call(*span, *rest) for span in spans])
    routine = direct.DEPTHWISE if depthwise else direct.DENSE
    return Filters(panels, routine, (height, width), count, wide, inputs, outputs, in_training=True)


def _winograd_tiles(window: Sequence[int], inputs: int, placement: Placement, out: Image) -> int:
    """Or 0, where the direct method is as fast."""
    tiles = winograd.tile_count((out.batch, out.channels, out.height, out.width))
    suits = (
        tuple(window) == (3, 3)
        and max(*placement.strides, *placement.dilations) == 1
        and min(inputs, out.channels) >= _WINOGRAD_CHANNELS
        and _WINOGRAD_TILES <= tiles <= out.pixels / 2.5
    )
    return tiles if suits else 0


def _convolve(
    recorder: Any, x: Image, filters: Filters, placement: Placement, out: Image, finish: Finish
) -> None:
    if _winograd_tiles(filters.window, filters.depth, placement, out):
        transformed, chains = winograd.transform_panels(filters.panels, recorder.empty)
        recorder.launch(chains)
        recorder.launch(
            *winograd.convolve(x, transformed, filters, placement, out, finish, recorder)
        )
    else:
        recorder.launch(*direct.convolve(x, filters, placement, out, finish))


def forward(
    recorder: Any, x: Image, weight: Any, placement: Placement, out: Image, finish: Finish
) -> None:
    depthwise, (_, inputs, height, width) = _is_depthwise(x, weight), weight.shape
    filters = _pack(recorder, weight.data_ptr(), weight.shape, weight.stride(), depthwise)
    before, strides, dilations = placement
    narrow = inputs < direct.FEWEST_PER_TAP and width > 1 and not depthwise
    if narrow and dilations[1] == 1 and min(before) >= 0:
        axes = zip(out[2:4], strides, (height, width), dilations)
        rows, columns = ((n - 1) * stride + (k - 1) * gap + 1 for n, stride, k, gap in axes)
        source, x = Strided.of_image(x), x._replace(height=rows, width=columns).allocated(recorder)
        recorder.launch(*gather(source, x, before))
        filters = filters._replace(window=(height, 1), depth=width * inputs)
        placement = placement._replace(before=(0, 0))
    _convolve(recorder, x, filters, placement, out, finish)


def input_gradient(
    recorder: Any, grad: Image, weight: Any, placement: Placement, out: Image, addend: int = 0
) -> None:
    """It refuses windows that are not finite: the zeros around `grad` would spread that."""
    (down, across), depthwise = placement.strides, _is_depthwise(out, weight)
    outputs, inputs, height, width = weight.shape
    first, second, row_step, column_step = weight.stride()
    channels = (outputs, 1) if depthwise else (inputs, outputs)
    steps = (first, 0) if depthwise else (second, first)
    backwards = *steps, -down * row_step, -across * column_step

    def mirrored(rows: range, columns: range) -> Filters | None:
        if not (rows and columns):
            return None
        start = address(weight, rows[-1] * row_step + columns[-1] * column_step)
        shape = *channels, len(rows), len(columns)
        return _pack(recorder, start, shape, backwards, depthwise, recorder.refused)

    phases: Any = [
        [mirrored(range(top, height, down), range(left, width, across)) for left in range(across)]
        for top in range(down)
    ]
    if down == across == 1:
        triples = zip((height, width), placement.dilations, placement.before)
        before = [(size - 1) * dilation - padding for size, dilation, padding in triples]
        mirror = placement._replace(before=before)
        _convolve(recorder, grad, phases[0][0], mirror, out, Finish(residual=addend))
        return
    if height < down or width < across:  # No window meets some of the pixels.
        start = out._replace(address=addend) if addend else out._replace(height=0)
        recorder.launch(*gather(Strided.of_image(start), out))
        addend = addend and out.address
    finish = Finish(residual=addend)
    for each in direct.convolve_transposed(grad, phases, placement.before, out, finish):
        recorder.launch(*each)


def weight_gradient(recorder: Any, grad: Image, x: Image, weight: Any, placement: Placement) -> Any:
    _, inputs, *window = weight.shape
    if _is_depthwise(x, weight):
        return filter_gradient.depthwise(recorder, grad, x, window, placement)
    tiles = _winograd_tiles(window, inputs, placement, grad)
    return filter_gradient.dense(recorder, grad, x, window, placement, tiles)


def _image(tensor: Tensor) -> Image:
    batch, channels, height, width = tensor.shape
    return Image(tensor.data_ptr(), batch, height, width, channels)


def _new_images(shape: Sequence[int]) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=torch.channels_last)


def _again(ctx: Any) -> tuple[Callable[..., Tensor], Sequence[Tensor]]:
    padding, strides, dilations, groups = ctx.params

    def plain(x: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
        return torch.conv2d(x, filters, bias, strides, padding, dilations, groups)

    return plain, ctx.saved_tensors


class Convolution(KernelFunction):
    """`forward` on the tape."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        filters: Tensor,
        bias: Tensor | None,
        params: ConvParams,
        shape: Sequence[int],
    ) -> Tensor:
        ctx.params, out, finish = params, _new_images(shape), Finish(address(bias))
        ctx.save_for_backward(x, filters, bias)
        forward(Immediate(), _image(x), filters, Placement(*params[:3]), _image(out), finish)
        return out

    @staticmethod
    @higher_order_by(_again)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad, recorder = grad.contiguous(memory_format=torch.channels_last), Immediate()
        (x, filters, _), (padding, strides, dilations, groups) = ctx.saved_tensors, ctx.params
        for_x, for_filters, for_bias = ctx.needs_input_grad[:3]
        passed, placement = _image(grad), Placement(padding, strides, dilations)
        x_grad = filters_grad = None
        # The input's comes last, so that it is still in the cache for the layer before.
        if for_filters:
            filters_grad = weight_gradient(recorder, passed, _image(x), filters, placement)
        bias_grad = grad.sum((0, 2, 3)) if for_bias else None
        if for_x:
            x_grad = _new_images(x.shape)
            input_gradient(recorder, passed, filters, placement, _image(x_grad))
        if recorder.has_refused:
            rest = strides, padding, dilations, False, [0, 0], groups, [for_x, for_filters, False]
            by_torch = torch.ops.aten.convolution_backward.default(grad, x, filters, None, *rest)
            x_grad, filters_grad, _ = by_torch
        return x_grad, filters_grad, bias_grad, None, None
