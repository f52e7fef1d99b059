"""Layers that slide filters over images and volumes."""

import math
from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.initializer import Normal
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.layers.arguments import FLOATS, WIDE_FLOATS, check_dtype, checked
from paddle._src.fluid.layers.spellings import INITIALIZERS, accepts_2018
from paddle._src.fluid.layers.vision.windows import PerAxis, channel_axis, padding_attrs, per_axis
from refluid.ops.vision.windows import padding_pairs

__all__ = ["conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose", "deformable_conv"]

_AXES = {
    "conv2d": 2,
    "conv2d_transpose": 2,
    "conv3d": 3,
    "conv3d_transpose": 3,
    "deformable_conv": 2,
}


@accepts_2018(
    "input num_filters filter_size stride padding groups param_attr bias_attr act name",
    "input num_filters filter_size stride padding groups param_attr bias_attr use_cudnn act",
    "input num_filters filter_size stride padding dilation groups param_attr bias_attr "
    "use_cudnn use_mkldnn act name",
    defaulted=["stride", "padding", "dilation"],
    handled=INITIALIZERS,
)
@checked(input=FLOATS)
def conv2d(
    input: Variable,
    num_filters: int,
    filter_size: PerAxis,
    stride: PerAxis = 1,
    padding: Any = 0,
    dilation: PerAxis = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """Slide new filters over images, then add a bias and apply `act`.

    Filters are not flipped. Each side of the result has the size

        (size + both paddings - dilation * (filter_size - 1) - 1) // stride + 1

    Args:
        input: Images, [N, C, H, W].
        num_filters: The number of output channels.
        filter_size: A number, or (height, width).
        stride: The step between windows: a number or a pair.
        padding: "SAME", "VALID", a number, one for each axis, or one for each end of each axis.
        dilation: The step between a filter's taps: a number or a pair.
        groups: Cut channels and filters into so many groups, each connected only to its own.
        param_attr: The ParamAttr of the filters, [num_filters, C / groups, height, width].
        bias_attr: The ParamAttr of the bias, [num_filters], or False for no bias.
        use_cudnn: Does not change the result.
        act: The name of an activation to apply to the result, such as "relu".
        name: A prefix for the names of the variables that it creates.
        data_format: "NCHW", or "NHWC" for channels last.

    >>> layers.conv2d(fluid.data("x", [None, 3, 8, 8]), 16, 3, stride=2, padding=1).shape
    (-1, 16, 4, 4)
    """
    conv = _Convolution("conv2d", input, num_filters, groups, use_cudnn, data_format)
    layer = conv.layer(param_attr, bias_attr, act, name)
    return conv.forward(layer, filter_size, conv.placement(stride, padding, dilation))


@accepts_2018()
def conv3d(
    input: Variable,
    num_filters: int,
    filter_size: PerAxis,
    stride: PerAxis = 1,
    padding: Any = 0,
    dilation: PerAxis = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Variable:
    """`conv2d` for volumes.

    Args:
        input: Volumes, [N, C, D, H, W].
        num_filters: The number of output channels.
        filter_size, stride: A number, or one for each of depth, height and width.
        padding: "SAME", "VALID", a number, one for each axis, or one for each end of each axis.
        dilation: A number, or one for each of depth, height and width.
        groups: Cut channels and filters into so many groups, each connected only to its own.
        param_attr: The ParamAttr of the filters, [num_filters, C / groups, depth, height, width].
        bias_attr: The ParamAttr of the bias, [num_filters], or False for no bias.
        use_cudnn: Does not change the result.
        act: The name of an activation to apply to the result, such as "relu".
        name: A prefix for the names of the variables that it creates.
        data_format: "NCDHW", or "NDHWC" for channels last.

    >>> layers.conv3d(fluid.data("x", [None, 3, 8, 8, 8]), 4, 3).shape
    (-1, 4, 6, 6, 6)
    """
    conv = _Convolution("conv3d", input, num_filters, groups, use_cudnn, data_format)
    layer = conv.layer(param_attr, bias_attr, act, name)
    return conv.forward(layer, filter_size, conv.placement(stride, padding, dilation))


@accepts_2018(
    "input num_filters output_size filter_size padding stride dilation param_attr bias_attr "
    "use_cudnn act name",
    "input num_filters output_size filter_size padding stride param_attr",
    defaulted=["stride", "padding", "dilation"],
)
def conv2d_transpose(
    input: Variable,
    num_filters: int,
    output_size: PerAxis | None = None,
    filter_size: PerAxis | None = None,
    padding: Any = 0,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """Spread each pixel over a window, which enlarges the image by `stride`.

    This is the gradient of `conv2d` with respect to its input. Each side of the result has the size

        (size - 1) * stride - both paddings + dilation * (filter_size - 1) + 1

    Args:
        input: Images, [N, C, H, W].
        num_filters: The number of output channels.
        output_size: Gives the filter's size if that is missing, and otherwise adds up to `stride -
            1` rows and columns.
        filter_size: A number, or (height, width).
        padding: What is cut from the result's edges, in any form that `conv2d` takes.
        stride: The step between windows: a number or a pair.
        dilation: The step between a filter's taps: a number or a pair.
        groups: Cut channels and filters into so many groups, each connected only to its own.
        param_attr: The ParamAttr of the filters, [C, num_filters / groups, height, width].
        bias_attr: The ParamAttr of the bias, [num_filters], or False for no bias.
        use_cudnn: Does not change the result.
        act: The name of an activation to apply to the result, such as "relu".
        name: A prefix for the names of the variables that it creates.
        data_format: "NCHW", or "NHWC" for channels last.

    >>> layers.conv2d_transpose(fluid.data("x", [None, 3, 4, 4]), 8, filter_size=2, stride=2).shape
    (-1, 8, 8, 8)
    """
    conv = _Convolution("conv2d_transpose", input, num_filters, groups, use_cudnn, data_format)
    layer = conv.layer(param_attr, bias_attr, act, name)
    placement = conv.placement(stride, padding, dilation)
    return conv.transposed(layer, output_size, filter_size, placement)


def conv3d_transpose(
    input: Variable,
    num_filters: int,
    output_size: PerAxis | None = None,
    filter_size: PerAxis | None = None,
    padding: Any = 0,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Variable:
    """`conv2d_transpose` for volumes, [N, C, D, H, W].

    The arguments are as in `conv2d_transpose`, with three sizes for each pair, and `data_format` is
    "NCDHW" or "NDHWC".

    >>> volumes = fluid.data("x", [None, 3, 4, 4, 4])
    >>> layers.conv3d_transpose(volumes, 8, filter_size=2, stride=2).shape
    (-1, 8, 8, 8, 8)
    """
    conv = _Convolution("conv3d_transpose", input, num_filters, groups, use_cudnn, data_format)
    layer = conv.layer(param_attr, bias_attr, act, name)
    placement = conv.placement(stride, padding, dilation)
    return conv.transposed(layer, output_size, filter_size, placement)


@accepts_earlier(
    [
        "input offset mask num_filters filter_size stride padding dilation groups "
        "deformable_groups im2col_step param_attr bias_attr name"
    ],
    kinds={"modulated": (int,), "dilation": (object,), "groups": (object,)},
)
@checked(input=WIDE_FLOATS, offset=WIDE_FLOATS, mask=(Variable, type(None)))
def deformable_conv(
    input: Variable,
    offset: Variable,
    mask: Variable | None,
    num_filters: int,
    filter_size: PerAxis,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int | None = None,
    deformable_groups: int | None = None,
    im2col_step: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    modulated: bool = True,
    name: str | None = None,
) -> Variable:
    """`conv2d` with moved taps: `y(p) = sum_k w_k * x(p + p_k + offset_k(p)) * mask_k(p) + b`.

    Args:
        input: [N, C, H, W], which is read bilinearly and is 0 outside.
        offset: [N, deformable_groups * taps * 2, H_out, W_out], down and then across.
        mask: [N, deformable_groups * taps, H_out, W_out], used only if `modulated`.
        deformable_groups: How many blocks of channels have offsets of their own.
        im2col_step: The original's batching, which changes no result.

    The other arguments are as in `conv2d`, but `padding` is a number or a pair.
    """
    if modulated and mask is None:
        raise ValueError("deformable_conv: give a mask, or modulated=False")
    conv = _Convolution("deformable_conv", input, num_filters, groups, False, "NCHW")
    layer = LayerHelper("deformable_conv", param_attr=param_attr, bias_attr=bias_attr, name=name)
    out = layer.emit(
        "deformable_conv" if modulated else "deformable_conv_v1",
        Input=input,
        Filter=conv.create_weight(layer, layer.param_attr, filter_size, input.dtype),
        Offset=offset,
        **({"Mask": mask} if modulated else {}),
        strides=per_axis("stride", stride, 2),
        paddings=per_axis("padding", padding, 2),
        dilations=per_axis("dilation", dilation, 2),
        groups=conv.group_count,
        deformable_groups=1 if deformable_groups is None else deformable_groups,
        im2col_step=64 if im2col_step is None else im2col_step,
    )
    return layer.append_bias_op(out, 1, 2)


class Filters:
    """The filters of a convolution of some kind, such as "conv2d_transpose"."""

    def __init__(
        self, kind: str, channels: int, count: int, groups: int | None, use_cudnn: bool
    ) -> None:
        self.kind, self.channels, self.count = kind, channels, count
        self.groups, self.use_cudnn = groups, use_cudnn
        self.axes, self.group_count = _AXES[kind], 1 if groups is None else groups
        if not isinstance(use_cudnn, bool):
            raise ValueError(f"{kind}: use_cudnn must be True or False, not {use_cudnn!r}")
        if self.group_count < 1 or channels % self.group_count:
            raise ValueError(f"{kind}: {channels} channels make no {groups} equal groups")
        # The depthwise operators compute the same, but parameters are named after them.
        depthwise = {"conv2d": count % channels == 0, "conv2d_transpose": count == channels}
        is_depthwise = depthwise.get(kind) and groups == channels and not use_cudnn
        self.op_type = f"depthwise_{kind}" if is_depthwise else kind

    def create_weight(
        self, layer: LayerHelper, attr: Any, filter_size: PerAxis, dtype: Any
    ) -> Variable:
        assert attr is not False, f"{self.kind} needs its filters: param_attr cannot be False"
        window = per_axis("filter_size", filter_size, self.axes)
        if self.kind.endswith("transpose"):
            shape = [self.channels, self.count // self.group_count, *window]
            return layer.create_parameter(attr, shape, dtype)
        if min(window) < 1:
            raise ValueError(f"{self.op_type}: filter_size must be positive, not {filter_size}")
        shape = [self.count, self.channels // self.group_count, *window]
        initializer = Normal(0.0, math.sqrt(2 / (self.channels * math.prod(window))))
        return layer.create_parameter(attr, shape, dtype, False, initializer)


def window_reaching(sizes: Sequence[int], output: list[int], attrs: dict[str, Any]) -> list[int]:
    """The filter size with which a transposed convolution enlarges `sizes` to `output`."""
    if not output or min(sizes) < 0:
        raise ValueError("give filter_size, or output_size and an input of known size")
    pairs = padding_pairs(attrs["paddings"], len(sizes))
    return [
        (wanted - (size - 1) * stride + sum(pair) - 1) // dilation + 1
        for wanted, size, pair, stride, dilation in zip(
            output, sizes, pairs, attrs["strides"], attrs["dilations"]
        )
    ]


class _Convolution(Filters):
    """Filters and the input that they slide over: what the four layers share."""

    def __init__(
        self,
        kind: str,
        x: Variable,
        count: int,
        groups: int | None,
        use_cudnn: bool,
        data_format: str,
    ) -> None:
        check_dtype(kind, "input", x, FLOATS)
        self.x, self.data_format = x, data_format
        self.channel_axis = channel_axis(data_format, _AXES[kind])
        if len(x.shape) != _AXES[kind] + 2 or x.shape[self.channel_axis] < 0:
            raise ValueError(
                f"{kind}: the input must be {data_format} with a known number of channels, "
                f"not {list(x.shape)}"
            )
        super().__init__(kind, x.shape[self.channel_axis], count, groups, use_cudnn)

    def layer(
        self, param_attr: Any, bias_attr: Any, act: str | None, name: str | None
    ) -> LayerHelper:
        attrs = {"param_attr": param_attr, "bias_attr": bias_attr}
        return LayerHelper(self.op_type, **attrs, act=act, name=name)

    def placement(self, stride: PerAxis, padding: Any, dilation: PerAxis) -> dict[str, Any]:
        return {
            "strides": per_axis("stride", stride, self.axes),
            "dilations": per_axis("dilation", dilation, self.axes),
            **padding_attrs(padding, self.data_format, self.axes),
        }

    def forward(self, layer: LayerHelper, filter_size: PerAxis, attrs: dict[str, Any]) -> Variable:
        weight = self.create_weight(layer, layer.param_attr, filter_size, self.x.dtype)
        return self._finish(layer, Filter=weight, data_format=self.data_format, **attrs)

    def transposed(
        self,
        layer: LayerHelper,
        output_size: PerAxis | None,
        filter_size: PerAxis | None,
        attrs: dict[str, Any],
    ) -> Variable:
        sizes = [] if output_size is None else per_axis("output_size", output_size, self.axes)
        if filter_size is None:
            image = self.x.shape[2:] if self.channel_axis == 1 else self.x.shape[1:-1]
            filter_size = window_reaching(image, sizes, attrs)
        weight = self.create_weight(layer, layer.param_attr, filter_size, self.x.dtype)
        layout = self.data_format.replace("D", "")
        return self._finish(layer, Filter=weight, output_size=sizes, data_format=layout, **attrs)

    def _finish(self, layer: LayerHelper, **arguments: Any) -> Variable:
        arguments |= {"groups": self.group_count, "use_cudnn": self.use_cudnn}
        out = layer.emit(layer.layer_type, Input=self.x, **arguments)
        out = layer.append_bias_op(out, self.channel_axis, self.channel_axis + 1)
        return layer.append_activation(out)
