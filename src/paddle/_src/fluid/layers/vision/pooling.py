"""Layers that take the maximum or the average of each window of an image or a volume."""

from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.arguments import NUMBERS, check_type, checked
from paddle._src.fluid.layers.spellings import accepts_2018
from paddle._src.fluid.layers.vision.windows import PerAxis, padding_attrs, per_axis

__all__ = ["adaptive_pool2d", "adaptive_pool3d", "pool2d", "pool3d"]


@accepts_2018(
    "input pool_size pool_type pool_stride pool_padding global_pooling use_cudnn ceil_mode "
    "use_mkldnn name",
    defaulted=["pool_stride", "pool_padding"],
)
def pool2d(
    input: Variable,
    pool_size: PerAxis = -1,
    pool_type: str = "max",
    pool_stride: PerAxis = 1,
    pool_padding: Any = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCHW",
) -> Variable:
    """The maximum or the average of each window, channel by channel.

    Each side of the result has the size `(size + both paddings - pool_size) // pool_stride + 1`.

    Args:
        input: Images, [N, C, H, W].
        pool_size: A number, or (height, width).
        pool_type: "max" or "avg".
        pool_stride: The step between windows: a number or a pair. The default is 1, not
            `pool_size`.
        pool_padding: "SAME", "VALID", a number, one for each axis, or one for each end of each
            axis.
        global_pooling: Take the whole image as one window, which gives [N, C, 1, 1].
        use_cudnn: Does not change the result.
        ceil_mode: Round the division up, so that a last, partial window counts.
        name: A prefix for the names of the variables that it creates.
        exclusive: An average does not count padding.
        data_format: "NCHW", or "NHWC" for channels last.

    >>> layers.pool2d(fluid.data("x", [None, 3, 7, 7]), 2, pool_stride=2, ceil_mode=True).shape
    (-1, 3, 4, 4)
    """
    window = pool_size, pool_stride, pool_padding, global_pooling, ceil_mode, exclusive
    return _pool(2, input, pool_type, *window, use_cudnn, data_format, name)


@accepts_2018()
def pool3d(
    input: Variable,
    pool_size: PerAxis = -1,
    pool_type: str = "max",
    pool_stride: PerAxis = 1,
    pool_padding: Any = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCDHW",
) -> Variable:
    """`pool2d` for volumes.

    Args:
        input: Volumes, [N, C, D, H, W].
        pool_size: A number, or one for each of depth, height and width.
        pool_type: As in `pool2d`.
        pool_stride: A number, or one for each of depth, height and width.
        pool_padding, global_pooling: As in `pool2d`.
        use_cudnn: Does not change the result.
        ceil_mode: As in `pool2d`.
        name: A prefix for the names of the variables that it creates.
        exclusive: As in `pool2d`.
        data_format: "NCDHW", or "NDHWC" for channels last.

    >>> layers.pool3d(fluid.data("x", [None, 3, 8, 8, 8]), 2, pool_stride=2).shape
    (-1, 3, 4, 4, 4)
    """
    window = pool_size, pool_stride, pool_padding, global_pooling, ceil_mode, exclusive
    return _pool(3, input, pool_type, *window, use_cudnn, data_format, name)


@checked(input=NUMBERS)
def adaptive_pool2d(
    input: Variable,
    pool_size: PerAxis,
    pool_type: str = "max",
    require_index: bool = False,
    name: str | None = None,
) -> Any:
    """Pool images down to a given size.

    Along an axis, window i runs from `floor(i * size / new_size)` to `ceil((i + 1) * size /
    new_size)`.

    Args:
        input: Images, [N, C, H, W].
        pool_size: The result's size: a number, or (height, width).
        pool_type: "max" or "avg".
        require_index: With "max", also return the place of each maximum in its flattened image.
        name: A prefix for the names of the variables that it creates.

    >>> layers.adaptive_pool2d(fluid.data("x", [None, 3, 7, 9]), 2).shape
    (-1, 3, 2, 2)
    """
    return _adaptive_pool(2, input, pool_size, pool_type, require_index, name)


@checked(input=NUMBERS)
def adaptive_pool3d(
    input: Variable,
    pool_size: PerAxis,
    pool_type: str = "max",
    require_index: bool = False,
    name: str | None = None,
) -> Any:
    """`adaptive_pool2d` for volumes, [N, C, D, H, W].

    The arguments are as in `adaptive_pool2d`, with three sizes in `pool_size`.
    """
    return _adaptive_pool(3, input, pool_size, pool_type, require_index, name)


def check_pool_type(pool_type: str) -> None:
    if pool_type not in ("max", "avg"):
        raise ValueError(f"pool_type must be 'max' or 'avg', not {pool_type!r}")


def _pool(
    axes: int,
    x: Variable,
    pool_type: str,
    size: PerAxis,
    stride: PerAxis,
    padding: Any,
    global_pooling: bool,
    ceil_mode: bool,
    exclusive: bool,
    use_cudnn: bool,
    data_format: str,
    name: str | None,
) -> Variable:
    op_type = f"pool{axes}d"
    check_pool_type(pool_type)
    check_type(op_type, "use_cudnn", use_cudnn, bool)
    ksize, paddings = per_axis("pool_size", size, axes), padding_attrs(padding, data_format, axes)
    if not global_pooling and ksize == [-1] * axes:
        raise ValueError(f"{op_type} needs pool_size, unless global_pooling is True")
    if ceil_mode and paddings["padding_algorithm"] == "VALID":
        raise ValueError(f"{op_type}: ceil_mode cannot go with the padding 'VALID'")
    return emit(
        op_type,
        name,
        X=x,
        pooling_type=pool_type,
        ksize=ksize,
        strides=per_axis("pool_stride", stride, axes),
        global_pooling=global_pooling,
        ceil_mode=ceil_mode,
        exclusive=exclusive,
        use_cudnn=use_cudnn,
        data_format=data_format,
        **paddings,
    )


def _adaptive_pool(
    axes: int, x: Variable, size: PerAxis, pool_type: str, require_index: bool, name: str | None
) -> Any:
    layer = f"adaptive_pool{axes}d"
    check_type(layer, "pool_type", pool_type, str)
    check_type(layer, "pool_size", size, int, list, tuple)
    check_type(layer, "require_index", require_index, bool)
    check_pool_type(pool_type)
    ksize = per_axis("pool_size", size, axes)
    if pool_type == "max":
        out, places = emit(f"max_pool{axes}d_with_index", name, X=x, ksize=ksize, adaptive=True)
        return (out, places) if require_index else out
    if require_index:
        raise ValueError(f"{layer}: an average has no index, so require_index must be False")
    return emit(f"pool{axes}d", name, X=x, pooling_type="avg", ksize=ksize, adaptive=True)
