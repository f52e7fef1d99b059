"""The maximum or the average of each window, over two or three axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.shapes import product
from refluid.errors import require
from refluid.ir import VarSpec, VarType
from refluid.ops.vision.layouts import (
    Layout,
    channel_count,
    channels_first,
    image_sizes,
    image_spec,
    in_layout,
)
from refluid.ops.vision.windows import PaddingAlgorithm, Sizes, Windows, sliding_windows

PoolingType = Literal["max", "avg"]
ByRank = dict[int, Callable[..., Any]]

_MAX: ByRank = {4: F.max_pool2d, 5: F.max_pool3d}
_AVERAGE: ByRank = {4: F.avg_pool2d, 5: F.avg_pool3d}
_ADAPTIVE_MAX: ByRank = {4: F.adaptive_max_pool2d, 5: F.adaptive_max_pool3d}
_ADAPTIVE_AVERAGE: ByRank = {4: F.adaptive_avg_pool2d, 5: F.adaptive_avg_pool3d}


def torch_can_pad(sizes: Sequence[int], kernel: Sequence[int], windows: Windows) -> bool:
    return windows.symmetric and all(
        2 * before <= width <= size for before, width, size in zip(windows.before, kernel, sizes)
    )


def _lowest(x: Tensor) -> float:
    return max(torch.finfo(x.dtype).min, torch.finfo(torch.float32).min)


def _max_pool(x: Tensor, kernel: Sequence[int], strides: Sequence[int], windows: Windows) -> Tensor:
    if torch_can_pad(x.shape[2:], kernel, windows):
        return _MAX[x.ndim](x, kernel, strides, windows.before)
    return _MAX[x.ndim](windows.pad(x, _lowest(x)), kernel, strides)


def _avg_pool(
    x: Tensor, kernel: Sequence[int], strides: Sequence[int], windows: Windows, exclusive: bool
) -> Tensor:
    average = _AVERAGE[x.ndim]
    if torch_can_pad(x.shape[2:], kernel, windows):
        return average(x, kernel, strides, windows.before, count_include_pad=not exclusive)
    out = average(windows.pad(x), kernel, strides)
    if not exclusive:
        return out
    covered = average(windows.pad(x.new_ones(1, 1, *x.shape[2:])), kernel, strides)
    return out / covered.clamp(min=1 / math.prod(kernel))


def output_sizes(
    sizes: Sizes, ksize: Sizes, global_pooling: bool, adaptive: bool, *window_args: Any
) -> Sizes:
    if global_pooling:
        return sizes if adaptive else (1,) * len(sizes)
    if adaptive:
        require(min(ksize) > 0, f"the output's sizes must be positive, not {list(ksize)}")
        return ksize
    return sliding_windows(sizes, ksize, *window_args).output


def _pool_shape(
    x: VarSpec,
    *,
    ksize: Sizes,
    global_pooling: bool,
    adaptive: bool,
    strides: Sizes,
    paddings: Sizes,
    padding_algorithm: PaddingAlgorithm,
    ceil_mode: bool,
    data_format: Layout,
) -> VarSpec:
    sizes = image_sizes(x.shape, data_format, len(strides))
    window_args = strides, paddings, padding_algorithm, None, ceil_mode
    output = output_sizes(sizes, ksize, global_pooling, adaptive, *window_args)
    return image_spec(x, channel_count(x.shape, data_format), output, data_format)


def _max_pool_with_index_shape(
    x: VarSpec,
    *,
    ksize: Sizes,
    global_pooling: bool,
    adaptive: bool,
    strides: Sizes,
    paddings: Sizes,
) -> tuple[VarSpec, VarSpec]:
    sizes = image_sizes(x.shape, "NCHW", len(strides))
    output = output_sizes(sizes, ksize, global_pooling, adaptive, strides, paddings)
    out = x.with_shape(*x.shape[:2], *output)
    return out, out.with_dtype(VarType.INT32)


def _define_pool_ops(axes: int) -> None:
    zeros, ones = (0,) * axes, (1,) * axes

    @operator("X -> Out", name=f"pool{axes}d", infer=_pool_shape, lod_from="X")
    def pool(
        x: Tensor,
        *,
        pooling_type: PoolingType,
        ksize: Sequence[int],
        global_pooling: bool = False,
        adaptive: bool = False,
        strides: Sequence[int] = ones,
        paddings: Sequence[int] = zeros,
        padding_algorithm: PaddingAlgorithm = "EXPLICIT",
        ceil_mode: bool = False,
        exclusive: bool = True,
        data_format: Layout = "NCHW",
    ) -> Tensor:
        """Reduce each window. With `adaptive`, `ksize` is the size of the output.

        An `exclusive` average does not count padding. The first of equal maxima takes the gradient.
        """
        x = channels_first(x, data_format)
        if global_pooling or adaptive:
            reduce = (_ADAPTIVE_MAX if pooling_type == "max" else _ADAPTIVE_AVERAGE)[axes + 2]
            sizes = image_sizes(x.shape, "NCHW", axes)
            output = output_sizes(sizes, tuple(ksize), global_pooling, adaptive)
            return in_layout(reduce(x, output), data_format)
        windows = sliding_windows(
            x.shape[2:], ksize, strides, paddings, padding_algorithm, None, ceil_mode
        )
        if pooling_type == "max":
            return in_layout(_max_pool(x, ksize, strides, windows), data_format)
        return in_layout(_avg_pool(x, ksize, strides, windows, exclusive), data_format)

    @operator(
        "X -> Out, Mask", name=f"max_pool{axes}d_with_index", infer=_max_pool_with_index_shape
    )
    def max_pool_with_index(
        x: Tensor,
        *,
        ksize: Sequence[int],
        global_pooling: bool = False,
        adaptive: bool = False,
        strides: Sequence[int] = ones,
        paddings: Sequence[int] = zeros,
    ) -> tuple[Tensor, Tensor]:
        """Each window's maximum, and its index in the flattened image (-1 if all is padding)."""
        sizes = torch.Size(image_sizes(x.shape, "NCHW", axes))
        if global_pooling or adaptive:
            output = output_sizes(sizes, tuple(ksize), global_pooling, adaptive)
            out, indices = _ADAPTIVE_MAX[axes + 2](x, output, True)
            return out, indices.int()
        windows = sliding_windows(sizes, ksize, strides, paddings)
        out, indices = _MAX[x.ndim](windows.pad(x, _lowest(x)), ksize, strides, return_indices=True)
        unpadded = torch.arange(sizes.numel(), dtype=torch.int32, device=x.device).reshape(sizes)
        return out, windows.pad(unpadded, -1).take(indices)


_define_pool_ops(2)
_define_pool_ops(3)


def _spp_shape(x: VarSpec, *, pyramid_height: int) -> VarSpec:
    image_sizes(x.shape, "NCHW", 2)
    require(0 < pyramid_height < 16, f"pyramid_height must be from 1 to 15, not {pyramid_height}")
    return x.with_shape(x.shape[0], product([x.shape[1], (4**pyramid_height - 1) // 3]))


@operator("X -> Out", infer=_spp_shape)
def spp(x: Tensor, *, pyramid_height: int, pooling_type: PoolingType) -> Tensor:
    """Pool an image into 1, 4, 16 and more bins, and join them all in one row."""
    levels = []
    for bins in (2**level for level in range(pyramid_height)):
        kernel = tuple(math.ceil(size / bins) for size in x.shape[2:])
        paddings: list[int] = []
        for size, width in zip(x.shape[2:], kernel):
            spare = width * bins - size
            paddings += (spare + 1) // 2, spare // 2
        windows = sliding_windows(x.shape[2:], kernel, kernel, tuple(paddings))
        if pooling_type == "max":
            levels.append(_max_pool(x, kernel, kernel, windows))
        else:
            levels.append(_avg_pool(x, kernel, kernel, windows, exclusive=True))
    return torch.cat([level.flatten(1) for level in levels], 1)
