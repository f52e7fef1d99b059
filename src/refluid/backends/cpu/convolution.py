"""Convolution of images, with bias, residual and activation. It prefers the channels last.

Frozen filters come here only where `conv_chains.py` has declined them.
"""

import torch
from torch import Tensor

from refluid.backends.common.packing import is_packed, memoized
from refluid.backends.cpu import training_conv
from refluid.backends.cpu.jit.launch import contiguous
from refluid.core.dispatch import needs_grad
from refluid.ops.vision.epilogue import Epilogue
from refluid.ops.vision.fused import ConvParams, convolve, to_channels_last

_HAS_ONEDNN = torch.backends.mkldnn.is_available()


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
    bias = contiguous(bias)
    frozen = is_packed(filters) and not needs_grad(x, filters, bias, residual)
    if frozen and (residual is None or residual.shape == shape):
        x, residual = channels_last(x), None if residual is None else channels_last(residual)
        if _HAS_ONEDNN:
            return _onednn(x, filters, params, bias, residual, epilogue)
    elif training_conv.supports(x, filters, params, shape):
        out = training_conv.Convolution.apply(channels_last(x), filters, bias, params, shape)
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
