"""Operators that compare the channels of feature maps."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.vision.layouts import image_sizes


def _fsp_shape(x: VarSpec, y: VarSpec) -> VarSpec:
    require_shape("Y", y.shape, [-1, -1, *image_sizes(x.shape, "NCHW", 2)])
    return floats(x).with_shape(*x.shape[:2], y.shape[1])


@operator("X, Y -> Out", infer=_fsp_shape, lod_from="X")
def fsp(x: Tensor, y: Tensor) -> Tensor:
    """The mean over pixels of each channel of X times each channel of Y."""
    require_shape("Y", y.shape, [len(x), -1, *x.shape[2:]])
    return x.flatten(2) @ y.flatten(2).mT / math.prod(x.shape[2:])


def _similarity_focus_shape(x: VarSpec) -> VarSpec:
    image_sizes(x.shape, "NCHW", 2)
    return floats(x)


@operator("X -> Out", infer=_similarity_focus_shape, lod_from="X", no_grad=True)
def similarity_focus(x: Tensor, *, axis: Literal[1, 2, 3], indexes: Sequence[int]) -> Tensor:
    """In each indexed matrix, mark the largest values that share no row or column, greedily.

    The marks of all those matrices are joined, and repeated along the axis.
    """
    fits = indexes and min(indexes) >= 0 and max(indexes) < x.shape[axis]
    require(fits, f"indexes must be some of 0 to {x.shape[axis] - 1}, not {list(indexes)}")
    matrices = torch.stack([x.select(axis, index) for index in indexes], 1)
    height, width = matrices.shape[2:]
    ranks = matrices.flatten(2).argsort(dim=2, descending=True, stable=True).argsort(2)
    cells = torch.arange(height * width, device=x.device)
    rows, columns = cells // width, cells % width
    marks = torch.zeros_like(ranks, dtype=torch.bool)
    for _ in range(min(height, width)):
        best = ranks.argmin(2, keepdim=True)
        marks |= cells == best
        ranks = ranks.masked_fill((rows == rows[best]) | (columns == columns[best]), len(cells))
    return marks.any(1).view(len(x), height, width).unsqueeze(axis).expand_as(x).to(x.dtype)
