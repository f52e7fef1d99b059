"""Layers that slide a window over images and volumes."""

from typing import Any

from paddle._src.fluid.dygraph.layers import Layer
from paddle._src.fluid.dygraph.spellings import accepts_scope
from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.mode import may_fuse
from paddle._src.fluid.framework.var_base import VarBase
from paddle._src.fluid.layers.utils import convert_to_list
from paddle._src.fluid.layers.vision.convolution import Filters, window_reaching
from paddle._src.fluid.layers.vision.pooling import check_pool_type
from paddle._src.fluid.layers.vision.windows import PerAxis
from refluid.core.interpreter import bind
from refluid.ops.vision.fused import fused_conv2d, to_channels_last

__all__ = ["Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose", "Pool2D"]
_WINDOW_ATTRS = ("strides", "paddings", "dilations")

_LAST = "dilation groups param_attr bias_attr use_cudnn act"


def _for_channels(x: Variable, **given: Any) -> dict[str, Any]:
    return {"num_channels": x.shape[1], "dtype": x.dtype} | given


def _for_output_size(x: Variable, name: str | None = None, **given: Any) -> dict[str, Any]:
    """A transposed convolution could leave the size of its filters to follow from its output's."""
    axes = len(x.shape) - 2
    if given.get("filter_size") is None:
        attrs = {
            f"{key}s": convert_to_list(given.get(key, default), axes, key)
            for key, default in (("stride", 1), ("padding", 0), ("dilation", 1))
        }
        size = given.get("output_size")
        output = [] if size is None else convert_to_list(size, axes, "output_size")
        given["filter_size"] = window_reaching(x.shape[2:], output, attrs)
    if axes == 3:  # Its operator had no such attribute.
        given.pop("output_size", None)
    return _for_channels(x, **given)


class _Conv(Layer):
    """What the four convolutions share."""

    def __init__(
        self,
        filters: Filters,
        filter_size: PerAxis,
        stride: PerAxis,
        padding: PerAxis,
        dilation: PerAxis,
        param_attr: Any,
        bias_attr: Any,
        act: str | None,
        dtype: Any,
    ) -> None:
        super().__init__(dtype=dtype)
        self._num_channels, self._num_filters = filters.channels, filters.count
        self._groups, self._use_cudnn = filters.groups, filters.use_cudnn
        self._l_type = self._op_type = filters.op_type
        self._filter_size, self._act = filter_size, act
        self._stride = convert_to_list(stride, filters.axes, "stride")
        self._padding = convert_to_list(padding, filters.axes, "padding")
        self._dilation = convert_to_list(dilation, filters.axes, "dilation")
        self._param_attr, self._bias_attr = param_attr, bias_attr
        self._attrs: dict[str, Any] = {
            "strides": self._stride,
            "paddings": self._padding,
            "dilations": self._dilation,
            "groups": filters.group_count,
            "use_cudnn": filters.use_cudnn,
        }
        self.weight = filters.create_weight(self._helper, param_attr, filter_size, dtype)
        self.bias = self.create_parameter([filters.count], bias_attr, dtype, is_bias=True)

    def forward(self, input: Variable) -> Variable:
        out = self._helper.emit(self._l_type, Input=input, Filter=self.weight, **self._attrs)
        return self._helper.bias_and_activation(out, self.bias, 1, self._act)


class Conv2D(_Conv):
    """Slide filters over NCHW images, then add a bias and apply `act`.

    Args:
        num_channels, num_filters: The channels of the input and of the result.
        filter_size: One number, or one for each axis, as are `stride`, `padding` and `dilation`.
        groups: Into how many parts channels and filters are split. A filter reads its own part.
        param_attr: The ParamAttr of `weight`, which is [num_filters, num_channels / groups,
            height, width], and starts normal with variance 2 / (num_channels * height * width).
        bias_attr: The ParamAttr of `bias`, or False for none.
        use_cudnn: Does not change the result.

    >>> with fluid.dygraph.guard():
    ...     conv = fluid.dygraph.Conv2D(3, 16, filter_size=3, stride=2, padding=1)
    ...     conv(layers.ones([2, 3, 8, 8], "float32")).shape
    [2, 16, 4, 4]
    """

    @accepts_scope(f"num_filters filter_size stride padding {_LAST} dtype", sized=_for_channels)
    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        filters = Filters("conv2d", num_channels, num_filters, groups, use_cudnn)
        window = filter_size, stride, padding, dilation
        super().__init__(filters, *window, param_attr, bias_attr, act, dtype)

    def forward(self, input: Variable) -> Variable:
        weight = self.weight
        # The general route also explains what does not fit.
        if not (may_fuse() and _convolves(input, weight, self._attrs["groups"])):
            return super().forward(input)
        attrs: dict[str, Any] = {name: tuple(self._attrs[name]) for name in _WINDOW_ATTRS}
        attrs.update(groups=self._attrs["groups"], padding_algorithm="EXPLICIT", data_format="NCHW")
        images = bind(to_channels_last, input)
        out = bind(fused_conv2d, images, None, input, weight, self.bias, name="conv2d", **attrs)
        return self._helper.append_activation(out, self._act)


def _convolves(x: Any, weight: Any, groups: int) -> bool:
    if not (isinstance(x, VarBase) and len(shape := x.shape) == 4):
        return False
    return x.dtype is weight.dtype and shape[1] == weight.shape[1] * groups


class Conv3D(_Conv):
    """`Conv2D` for NCDHW volumes.

    The arguments are as in `Conv2D`, with three sizes for each pair.
    """

    @accepts_scope(f"num_filters filter_size stride padding {_LAST}", sized=_for_channels)
    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        filters = Filters("conv3d", num_channels, num_filters, groups, use_cudnn)
        window = filter_size, stride, padding, dilation
        super().__init__(filters, *window, param_attr, bias_attr, act, dtype)


class Conv2DTranspose(_Conv):
    """Spread each pixel over a window, which enlarges NCHW images by `stride`.

    Args:
        output_size: The size of the result, which adds up to `stride - 1` rows and columns.
        padding: What is cut from each edge of the result.
        param_attr: The ParamAttr of `weight`, which is [num_channels, num_filters / groups,
            height, width].
        bias_attr: The ParamAttr of `bias`, or False for none.

    The other arguments are as in `Conv2D`.

    >>> with fluid.dygraph.guard():
    ...     conv = fluid.dygraph.Conv2DTranspose(3, 16, filter_size=2, stride=2)
    ...     conv(layers.ones([2, 3, 8, 8], "float32")).shape
    [2, 16, 16, 16]
    """

    @accepts_scope(
        f"num_filters output_size filter_size padding stride {_LAST}", sized=_for_output_size
    )
    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: PerAxis,
        output_size: PerAxis | None = None,
        padding: PerAxis = 0,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        filters = Filters("conv2d_transpose", num_channels, num_filters, groups, use_cudnn)
        window = convert_to_list(filter_size, 2, "filter_size"), stride, padding, dilation
        super().__init__(filters, *window, param_attr, bias_attr, act, dtype)
        sizes = [] if output_size is None else convert_to_list(output_size, 2, "output_size")
        self._output_size = self._attrs["output_size"] = sizes


class Conv3DTranspose(_Conv):
    """`Conv2DTranspose` for NCDHW volumes. It adds its `bias` only if `bias_attr` is given.

    The arguments are as in `Conv2DTranspose`, with three sizes for each pair.
    """

    @accepts_scope(
        f"num_filters output_size filter_size padding stride {_LAST} name", sized=_for_output_size
    )
    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: PerAxis,
        padding: PerAxis = 0,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        filters = Filters("conv3d_transpose", num_channels, num_filters, groups, use_cudnn)
        window = convert_to_list(filter_size, 3, "filter_size"), stride, padding, dilation
        super().__init__(filters, *window, param_attr, bias_attr, act, dtype)

    def forward(self, input: Variable) -> Variable:
        out = self._helper.emit(self._l_type, Input=input, Filter=self.weight, **self._attrs)
        bias = self.bias if self._bias_attr else None
        return self._helper.bias_and_activation(out, bias, 1, self._act)


class Pool2D(Layer):
    """The "max" or "avg" of each window of NCHW images.

    Args:
        pool_size, pool_stride, pool_padding: A number, or (height, width). The stride is 1 by
            default.
        pool_type: "max" or "avg".
        global_pooling: Whether the window is the whole image. Otherwise `pool_size` is needed.
        use_cudnn: Does not change the result.
        ceil_mode: Whether a last window that is not full counts.
        exclusive: Whether an average leaves the padding out of its count.

    >>> with fluid.dygraph.guard():
    ...     fluid.dygraph.Pool2D(2, "max", 2)(layers.ones([2, 3, 8, 8], "float32")).shape
    [2, 3, 4, 4]
    """

    @accepts_scope(
        "pool_size pool_type pool_stride pool_padding global_pooling use_cudnn ceil_mode "
        "exclusive dtype",
        converted=lambda dtype=None, **given: given,
    )
    def __init__(
        self,
        pool_size: PerAxis = -1,
        pool_type: str = "max",
        pool_stride: PerAxis = 1,
        pool_padding: PerAxis = 0,
        global_pooling: bool = False,
        use_cudnn: bool = True,
        ceil_mode: bool = False,
        exclusive: bool = True,
    ) -> None:
        check_pool_type(pool_type)
        if not global_pooling and pool_size == -1:
            raise ValueError("Pool2D needs a pool_size, or global_pooling=True")
        if not isinstance(use_cudnn, bool):
            raise ValueError(f"Pool2D: use_cudnn must be True or False, not {use_cudnn!r}")
        super().__init__()
        self._pool_size = convert_to_list(pool_size, 2, "pool_size")
        self._pool_stride = convert_to_list(pool_stride, 2, "pool_stride")
        self._pool_padding = convert_to_list(pool_padding, 2, "pool_padding")
        self._pool_type, self._global_pooling = pool_type, global_pooling
        self._use_cudnn, self._ceil_mode, self._exclusive = use_cudnn, ceil_mode, exclusive
        self._l_type = "pool2d"

    def forward(self, input: Variable) -> Variable:
        return self._helper.emit(
            "pool2d",
            X=input,
            pooling_type=self._pool_type,
            ksize=self._pool_size,
            strides=self._pool_stride,
            paddings=self._pool_padding,
            global_pooling=self._global_pooling,
            use_cudnn=self._use_cudnn,
            ceil_mode=self._ceil_mode,
            exclusive=self._exclusive,
        )
