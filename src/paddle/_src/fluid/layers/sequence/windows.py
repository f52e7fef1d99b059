"""Layers that slide a window along each sequence, or make a sequence of windows."""

from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import INTEGERS, WIDE_FLOATS, checked
from paddle._src.fluid.layers.spellings import accepts_2018

__all__ = ["im2sequence", "row_conv", "sequence_conv", "sequence_enumerate"]


@checked(input=INTEGERS)
def sequence_enumerate(
    input: Variable, win_size: int, pad_value: int = 0, name: str | None = None
) -> Variable:
    """The `win_size` ids that start at each id, with `pad_value` past the sequence's end.

    Args:
        input: Sequences of ids, [steps, 1]. The result is [steps, win_size], with the same LoD.
    """
    window = {"win_size": win_size, "pad_value": pad_value}
    return emit("sequence_enumerate", name, X=input, stop_gradient=True, **window)


@accepts_2018(
    "input num_filters filter_size filter_stride padding bias_attr param_attr act name",
    defaulted=["padding"],
)
@checked(input=WIDE_FLOATS)
def sequence_conv(
    input: Variable,
    num_filters: int,
    filter_size: int = 3,
    filter_stride: int = 1,
    padding: bool = True,
    padding_start: int | None = None,
    bias_attr: Any = None,
    param_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """Convolve along each sequence, with zeros beyond its ends whatever `padding` says.

    A row's window starts `padding_start` rows after it, and is centred on it by default.

    Args:
        input: Sequences, [steps, D]. The result is [steps, num_filters], with the same LoD.
        num_filters: The width of the result.
        filter_size: The number of rows in a window.
        filter_stride: Must be 1.
        param_attr: The ParamAttr of the filters, [filter_size * D, num_filters].
        bias_attr: The ParamAttr of the bias, or False for no bias.

    >>> layers.sequence_conv(fluid.data("x", [None, 8], lod_level=1), 16).shape
    (-1, 16)
    """
    layer = LayerHelper("sequence_conv", input=input, bias_attr=bias_attr, act=act, name=name)
    dtype = layer.input_dtype()
    out = layer.emit(
        "sequence_conv",
        X=input,
        Filter=layer.create_parameter(
            param_attr, [filter_size * input.shape[1], num_filters], dtype
        ),
        contextStride=filter_stride,
        contextStart=-(filter_size // 2) if padding_start is None else padding_start,
        contextLength=filter_size,
    )
    return layer.append_activation(layer.append_bias_op(out))


@checked(input=WIDE_FLOATS)
def row_conv(
    input: Variable, future_context_size: int, param_attr: Any = None, act: str | None = None
) -> Variable:
    """A learned sum of each row and the next `future_context_size`, column by column.

    Args:
        input: Sequences [steps, D], or a padded batch [N, steps, D]. Zeros follow each end.
        param_attr: The ParamAttr of the weights, [future_context_size + 1, D].
    """
    layer = LayerHelper("row_conv", input=input, act=act)
    dtype = layer.input_dtype()
    weight = layer.create_parameter(param_attr, [future_context_size + 1, input.shape[-1]], dtype)
    return layer.append_activation(layer.emit("row_conv", X=input, Filter=weight))


@checked(input=WIDE_FLOATS)
def im2sequence(
    input: Variable,
    filter_size: int | Sequence[int] = 1,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    input_image_size: Variable | None = None,
    out_stride: int | Sequence[int] = 1,
    name: str | None = None,
) -> Variable:
    """Make each image a sequence of its patches, in reading order.

    `padding` may be (top, left, bottom, right). In a batch of several images,
    `input_image_size / out_stride` is the height and width that each really fills.

    Args:
        input: [N, C, H, W]. A row of the result has C * height * width values of one patch.
        filter_size, stride: A number, or (height, width).

    >>> layers.im2sequence(fluid.data("x", [None, 3, 8, 20]), [8, 1]).shape
    (-1, 24)
    """
    kernels, strides, paddings, out_strides = (
        [each, each] if isinstance(each, int) else list(each)
        for each in (filter_size, stride, padding, out_stride)
    )
    return emit(
        "im2sequence",
        name,
        X=input,
        Y=input_image_size,
        kernels=kernels,
        strides=strides,
        paddings=paddings * 2 if len(paddings) == 2 else paddings,
        out_stride=out_strides,
    )
