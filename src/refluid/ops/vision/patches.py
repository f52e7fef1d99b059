"""Operators that take an image's windows apart, or put pooled values back in their windows."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.checks import checked_indices
from refluid.core.dtypes import floats, ints
from refluid.core.primitive import operator
from refluid.core.shapes import product, require_shape
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.vision.layouts import image_sizes


def _unfold_shape(
    x: VarSpec,
    *,
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> VarSpec:
    for each in (kernel_sizes, strides, dilations):
        require(len(each) == 2 and min(each) > 0, f"{list(each)} must be two positive numbers")
    require(len(paddings) == 4, "paddings are top, left, bottom and right")
    counts = []
    for axis, size in enumerate(image_sizes(x.shape, "NCHW", 2)):
        room = size + sum(paddings[axis::2]) - (kernel_sizes[axis] - 1) * dilations[axis] - 1
        require(size < 0 or room >= 0, "the window is larger than the padded image")
        counts.append(-1 if size < 0 else room // strides[axis] + 1)
    return floats(x).with_shape(x.shape[0], product([x.shape[1], *kernel_sizes]), product(counts))


@operator("X -> Y", infer=_unfold_shape)
def unfold(
    x: Tensor,
    *,
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Tensor:
    """Each window as a column. `paddings` are top, left, bottom and right."""
    top, left, bottom, right = paddings
    padded = F.pad(x, [left, right, top, bottom])
    return F.unfold(padded, tuple(kernel_sizes), tuple(dilations), 0, tuple(strides))


def _unpooled_sizes(
    sizes: Sequence[int], ksize: Sequence[int], strides: Sequence[int], paddings: Sequence[int]
) -> list[int]:
    require(len(ksize) == len(strides) == len(paddings) == 2, "the windows must have two axes")
    return [
        -1 if size < 0 else (size - 1) * stride - 2 * padding + window
        for size, window, stride, padding in zip(sizes, ksize, strides, paddings)
    ]


def _unpool_shape(
    x: VarSpec,
    indices: VarSpec,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
) -> VarSpec:
    require_shape("Indices", ints(indices).shape, x.shape)
    sizes = _unpooled_sizes(image_sizes(x.shape, "NCHW", 2), ksize, strides, paddings)
    return floats(x).with_shape(*x.shape[:2], *sizes)


@operator("X, Indices -> Out", infer=_unpool_shape, no_grad=["Indices"])
def unpool(
    x: Tensor,
    indices: Tensor,
    *,
    ksize: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    unpooling_type: Literal["max"] = "max",
) -> Tensor:
    """Put each value at its index in a plane of zeros.

    Of values with one index the last stays, and each gets that pixel's gradient.
    """
    require_shape("Indices", indices.shape, x.shape)
    height, width = _unpooled_sizes(x.shape[2:], ksize, strides, paddings)
    indices = checked_indices("index", indices, height * width)
    values, places = x.flatten(2), indices.flatten(2).long()
    order = torch.arange(places.shape[2], device=x.device).expand_as(places)
    zeros = x.new_zeros(*x.shape[:2], height * width)
    last = zeros.long().scatter_reduce(2, places, order, "amax").gather(2, places)
    # Values with one index are made equal, so that the order of writing does not matter.
    shadowed = values.detach().gather(2, last) + (values - values.detach())
    return zeros.scatter(2, places, values.where(last == order, shadowed)).unflatten(
        2, (height, -1)
    )
