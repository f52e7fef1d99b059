"""Layers on the match matrices of pairs of texts.

Each pair has an image [channels, length of one text, length of the other]. A batch holds them as
[values, 1], with a sequence for each image.
"""

from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.utils import convert_to_list


def match_matrix_tensor(
    x: Variable,
    y: Variable,
    channel_num: int,
    act: str | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """The images `act(x @ W[:, channel] @ y.T)` of each pair of sequences, and `x @ W`, flattened.

    Args:
        x, y: Sequences of rows of one width.
        param_attr: The ParamAttr of W, whose shape is [width, channel_num, width].
    """
    if not (len(x.shape) == len(y.shape) == 2 and x.shape[1] == y.shape[1]):
        raise AssertionError(f"x and y must be matrices of one width, not {x.shape} and {y.shape}")
    helper = LayerHelper("match_matrix_tensor", act=act, name=name)
    weight = helper.create_parameter(param_attr, [x.shape[1], channel_num, y.shape[1]], dtype)
    out, projected = helper.emit("match_matrix_tensor", X=x, Y=y, W=weight, dim_t=channel_num)
    projected.stop_gradient = True
    return helper.append_activation(out), projected


def var_conv_2d(
    input: Variable,
    row: Variable,
    col: Variable,
    input_channel: int,
    output_channel: int,
    filter_size: int | Sequence[int],
    stride: int | Sequence[int] = 1,
    param_attr: Any = None,
    act: str | None = None,
    dtype: Any = "float32",
    name: str | None = None,
) -> Variable:
    """Convolve images of different sizes. A side of n becomes `ceil(n / stride)`.

    Args:
        input: [values, 1], with a sequence for each image.
        row, col: Sequences whose lengths are the heights and the widths.
        param_attr: The ParamAttr of the filters, [output_channel, input_channel * filter area].
    """
    if len(input.shape) != 2:
        raise AssertionError(f"var_conv_2d: input must be [values, 1], not {list(input.shape)}")
    helper = LayerHelper("var_conv_2d", act=act, name=name)
    height, width = convert_to_list(filter_size, 2, "filter_size")
    strides = convert_to_list(stride, 2, "stride")
    shape = [int(output_channel), int(input_channel) * height * width]
    out, _ = helper.emit(
        "var_conv_2d",
        X=input,
        ROW=row,
        COLUMN=col,
        W=helper.create_parameter(param_attr, shape, dtype),
        InputChannel=input_channel,
        OutputChannel=output_channel,
        StrideH=strides[0],
        StrideW=strides[1],
        KernelH=height,
        KernelW=width,
    )
    return helper.append_activation(out)


def sequence_topk_avg_pooling(
    input: Variable, row: Variable, col: Variable, topks: Sequence[int], channel_num: int
) -> Variable:
    """The mean of the k greatest values in each row of each channel, for each k of `topks`.

    The result is [rows of `row`, channel_num * len(topks)]. A short row is padded with zeros.

    Args:
        input: [values, 1], with a sequence for each image.
        row, col: Sequences whose lengths are the heights and the widths.
    """
    attrs = {"topks": topks, "channel_num": channel_num}
    return emit("sequence_topk_avg_pooling", X=input, ROW=row, COLUMN=col, **attrs)
