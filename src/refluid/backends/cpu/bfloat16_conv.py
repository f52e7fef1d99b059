"""Frozen convolutions in bfloat16 by oneDNN, for processors with AMX or Arm's BF16."""

import torch
from torch import Tensor

from refluid.backends.common.packing import is_packed, memoized
from refluid.core.dispatch import needs_grad
from refluid.ops.vision.bfloat16 import as_bfloat16, as_result, bfloat16_conv2d
from refluid.ops.vision.conv_chain import ConvLayer
from refluid.ops.vision.convolution import padded_for
from refluid.ops.vision.fused import ConvParams
from refluid.ops.vision.layouts import Layout, channels_first, in_layout


def _images(x: Tensor, layout: Layout) -> Tensor:
    return as_bfloat16(channels_first(x, layout)).contiguous(memory_format=torch.channels_last)


@bfloat16_conv2d.kernel("cpu", when=lambda x, *_, **__: x.dim() == 4 and x.numel())
def _bfloat16_conv2d(
    x: Tensor,
    residual: Tensor | None,
    lod_source: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    *,
    layer: ConvLayer,
    data_format: Layout,
    residual_last: bool,
    gives_bits: bool,
) -> Tensor:
    if not is_packed(weight) or needs_grad(x, residual, weight, bias):
        return NotImplemented
    x = _images(x, data_format)
    windows = layer.windows(x.shape[2:], weight.shape[2:])
    x, padding = padded_for(x, windows)
    params = ConvParams(padding, layer.strides, windows.dilations, layer.groups)
    addend = None if residual is None else _images(residual, data_format)
    if x.shape[1] != weight.shape[1] * layer.groups or (
        addend is not None and addend.shape != (len(x), len(weight), *windows.output)
    ):
        return NotImplemented

    def blocked(given: Tensor) -> Tensor:
        rounded = given.detach().bfloat16()
        return torch.ops.mkldnn._reorder_convolution_weight(rounded, *params, x.shape)

    rounded_bias = None if bias is None else bias.bfloat16().contiguous()
    arguments = memoized(weight, blocked, (torch.bfloat16, params)), rounded_bias, *params
    fused = torch.ops.mkldnn._convolution_pointwise
    # oneDNN's own activations turn NaN into 0.
    if addend is None or residual_last:
        out = fused.default(x, *arguments, "none", [], "")
    else:
        out = fused.binary(x, addend, *arguments, "add", 1.0, None, [], "")
    if layer.activation:
        out = out.relu_() if layer.activation.name == "relu" else layer.activation(out, None)
    if addend is not None and residual_last:
        out += addend
    return in_layout(as_result(out, gives_bits), data_format)
