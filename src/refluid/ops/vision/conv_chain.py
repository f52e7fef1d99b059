"""What the compiler makes of convolutions whose filters never change."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from refluid.core.primitive import REGISTRY, operator
from refluid.ir import VarSpec
from refluid.ops.math.elementwise import broadcast_shape
from refluid.ops.vision.convolution import padded_for
from refluid.ops.vision.fused import ConvParams, convolve, residual_for, to_channels_last
from refluid.ops.vision.layouts import Layout, channels_first, in_layout, per_channel
from refluid.ops.vision.windows import (
    PaddingAlgorithm,
    Sizes,
    Windows,
    sliding_windows,
    transposed_windows,
)


class Activation(NamedTuple):
    """An operator, by name, with its attributes."""

    name: str
    attrs: tuple[tuple[str, Any], ...] = ()

    def __call__(self, x: Tensor, slopes: Tensor | None) -> Tensor:
        op = REGISTRY[self.name]
        others = [slopes] if self.name == "prelu" else [None] * (len(op.inputs) - 1)
        return op(x, *others, **dict(self.attrs))


class ConvLayer(NamedTuple):
    """A convolution's attributes, and what follows it. Only a transposed one has `output_size`."""

    strides: Sizes
    paddings: Sizes
    padding_algorithm: PaddingAlgorithm
    dilations: Sizes
    groups: int
    output_size: Sizes | None = None
    activation: Activation | None = None
    # Whether a kernel may round both factors to bfloat16.
    may_round: bool = False

    @property
    def transposed(self) -> bool:
        return self.output_size is not None

    def windows(self, sizes: Sizes, window: Sizes) -> Windows:
        if self.transposed:
            return transposed_windows(sizes, window, *self[:4], self.output_size)
        return sliding_windows(sizes, window, *self[:4])

    def unfused(self, layout: Layout) -> tuple[Any, dict[str, Any]]:
        """The plain operator, and its attributes."""
        attrs = dict(zip(self._fields[: 5 + self.transposed], self), data_format=layout)
        return REGISTRY["conv2d_transpose" if self.transposed else "conv2d"], attrs


def _chain_shape(
    x: VarSpec,
    residual: VarSpec | None,
    _: Any,
    filters: list[VarSpec],
    *,
    layers: Sequence[ConvLayer],
    data_format: Layout,
) -> VarSpec:
    for layer, weight in zip(layers, filters):
        op, attrs = layer.unfused(data_format)
        x = op.infer(x, weight, **attrs)
    return broadcast_shape(x, residual, axis=-1) if residual else x


@operator(
    "Input, Residual, LodSource, Filter, Bias, Slopes -> Output",
    infer=_chain_shape,
    lod_from="LodSource",
    no_grad=["LodSource"],
    weights=["Filter"],
    internal=True,
)
def conv_chain(
    x: Tensor,
    residual: Tensor | None,
    lod_source: Tensor | None,
    filters: list[Tensor],
    biases: list[Tensor | None],
    slopes: list[Tensor | None],
    *,
    layers: Sequence[ConvLayer],
    data_format: Layout,
    residual_last: bool = False,
) -> Tensor:
    """Convolutions in a row, each with a bias and an activation, which for prelu has `slopes`.

    The residual is added before the last activation, or with `residual_last` after it.
    """
    x, residual = channels_first(x, data_format), residual_for(x, residual, data_format)
    for index, (layer, weight, bias) in enumerate(zip(layers, filters, biases)):
        addend = None if residual_last or index + 1 < len(layers) else residual
        x = _convolve(x, weight, None if bias is None else bias.reshape(-1), addend, layer)
        if layer.activation:
            x = layer.activation(x, slopes[index])
    return in_layout(x + residual if residual_last and residual is not None else x, data_format)


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, addend: Tensor | None, layer: ConvLayer
) -> Tensor:
    x = to_channels_last(x)
    if layer.transposed:
        op, attrs = layer.unfused("NCHW")
        x = op(x, weight, **attrs)
        x = x if bias is None else x + per_channel(bias, 4)
        return x if addend is None else x + addend
    windows = layer.windows(x.shape[2:], weight.shape[2:])
    x, padding = padded_for(x, windows)
    params = ConvParams(padding, layer.strides, windows.dilations, layer.groups)
    return convolve(x, weight, bias, addend, params=params)
