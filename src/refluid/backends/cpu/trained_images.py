"""Commands for the convolutions of a static training step."""

from typing import Any

from refluid.backends.cpu import training_conv
from refluid.backends.cpu.direct import Finish, Placement
from refluid.backends.cpu.images import (
    Image,
    Strided,
    also_kernel,
    dense,
    dense_like,
    gather,
    new_result,
)
from refluid.backends.cpu.jit import conv_codes
from refluid.backends.cpu.jit.launch import address
from refluid.core.checks import check_size
from refluid.errors import require
from refluid.ops.vision.conv_chain import ConvLayer
from refluid.ops.vision.epilogue import Epilogue
from refluid.ops.vision.fused import to_channels_last
from refluid.ops.vision.layouts import CHANNELS_LAST, Layout
from refluid.ops.vision.trained import conv2d_filter_grad, conv2d_input_grad, trained_conv2d


@to_channels_last.command(when=lambda x: x.rank == 4, strided=True, view=True)
def _to_channels_last(recorder: Any, x: Any) -> Any:
    if (source := Strided.of(x)).is_dense:
        return x
    result, out = new_result(recorder, source.image, False)
    recorder.launch(*gather(source, out))
    return result


def _place(x: Image, weight: Any, layer: ConvLayer) -> tuple[Placement, Image]:
    """Where the windows fall, and the sizes of the result."""
    outputs, inputs, *window = weight.shape
    grouping = layer.groups == 1 or (outputs, inputs) == (layer.groups, 1)
    require(grouping and x.channels == inputs * layer.groups, "the filters do not fit the images")
    windows = layer.windows((x.height, x.width), tuple(window))
    height, width = windows.output
    placement = Placement(windows.before, layer.strides, windows.dilations)
    return placement, Image(0, x.batch, height, width, outputs)


@trained_conv2d.command(strided=True)
def _forward(
    recorder: Any,
    x: Any,
    residual: Any,
    lod_source: Any,
    weight: Any,
    bias: Any,
    *,
    layer: ConvLayer,
    data_format: Layout,
    epilogue: Epilogue,
) -> Any:
    last = data_format in CHANNELS_LAST
    image = dense(recorder, Strided.of(x, last))
    placement, sizes = _place(image, weight, layer)
    if bias is not None:
        check_size("Bias", bias := bias.contiguous(), sizes.channels)
    finish = Finish(address(bias), dense_like(recorder, residual, sizes, last).address)
    if not epilogue.negative_slope:
        finish = finish._replace(low=0.0, high=epilogue.cap)
    elif epilogue.negative_slope != 1:
        finish = finish._replace(code=conv_codes.LEAKY_RELU, a=epilogue.negative_slope)
    result, out = new_result(recorder, sizes, last)
    training_conv.forward(recorder, image, weight, placement, out, finish)
    return result


@also_kernel(conv2d_input_grad)
def _input_grad(
    recorder: Any,
    grad: Any,
    x: Any,
    weight: Any,
    addend: Any,
    *,
    layer: ConvLayer,
    data_format: Layout,
) -> Any:
    last = data_format in CHANNELS_LAST
    result, out = new_result(recorder, Strided.of(x, last).image, last)
    placement, sizes = _place(out, weight, layer)
    passed, added = dense_like(recorder, grad, sizes, last), dense_like(recorder, addend, out, last)
    training_conv.input_gradient(recorder, passed, weight, placement, out, added.address)
    return result


@also_kernel(conv2d_filter_grad)
def _filter_grad(
    recorder: Any, grad: Any, x: Any, weight: Any, *, layer: ConvLayer, data_format: Layout
) -> Any:
    last = data_format in CHANNELS_LAST
    image = dense(recorder, Strided.of(x, last))
    placement, sizes = _place(image, weight, layer)
    passed = dense_like(recorder, grad, sizes, last)
    return training_conv.weight_gradient(recorder, passed, image, weight, placement)
