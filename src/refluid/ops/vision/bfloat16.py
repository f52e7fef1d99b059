"""A convolution in bfloat16 by torch's own kernels."""

from typing import Any

import torch
from torch import Tensor

from refluid.core.primitive import operator
from refluid.ir import VarSpec, VarType
from refluid.ops.vision.conv_chain import ConvLayer, conv_chain
from refluid.ops.vision.convolution import padded_for
from refluid.ops.vision.layouts import Layout, channels_first, in_layout, per_channel


def _shape(
    x: VarSpec,
    residual: VarSpec | None,
    _: Any,
    weight: VarSpec,
    *,
    layer: ConvLayer,
    data_format: Layout,
    gives_bits: bool,
) -> VarSpec:
    assert conv_chain.infer
    x, residual = x.with_dtype(weight.dtype), residual and residual.with_dtype(weight.dtype)
    out = conv_chain.infer(x, residual, None, [weight], layers=[layer], data_format=data_format)
    return out.with_dtype(VarType.INT16) if gives_bits else out


def as_bfloat16(x: Tensor) -> Tensor:
    return x.view(torch.bfloat16) if x.dtype is torch.int16 else x.bfloat16()


def as_result(x: Tensor, gives_bits: bool) -> Tensor:
    return x.bfloat16().view(torch.int16) if gives_bits else x.float()


@operator(
    "Input, Residual, LodSource, Filter, Bias -> Output",
    infer=_shape,
    lod_from="LodSource",
    no_grad=["LodSource"],
    weights=["Filter"],
    internal=True,
)
def bfloat16_conv2d(
    x: Tensor,
    residual: Tensor | None,
    lod_source: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    *,
    layer: ConvLayer,
    data_format: Layout,
    residual_last: bool = False,
    gives_bits: bool = False,
) -> Tensor:
    """One layer of a `conv_chain`. Images may travel between these as bfloat16, typed as int16."""
    x = as_bfloat16(channels_first(x, data_format))
    windows = layer.windows(x.shape[2:], weight.shape[2:])
    x, padding = padded_for(x, windows)
    placement = layer.strides, padding, windows.dilations, layer.groups
    out = torch.conv2d(x, weight.bfloat16(), None, *placement).float()
    if bias is not None:
        out = out + per_channel(bias, 4)
    if residual is not None:
        residual = channels_first(residual, data_format)
        residual = as_bfloat16(residual) if residual.dtype is torch.int16 else residual
        out = out if residual_last else out + residual
    if layer.activation:
        out = layer.activation(out, None)
    if residual is not None and residual_last:
        out = out + residual
    return in_layout(as_result(out, gives_bits), data_format)
