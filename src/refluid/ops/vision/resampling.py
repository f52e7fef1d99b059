"""PaddlePaddle 2's resizing and sampling, where they differ from Fluid's."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.tensor.integer_lists import int_list

Method = Literal["cubic", "linear", "nearest"]
_SIZES = ["OutSize", "SizeTensor", "Scale"]


def _resample_shape(x: VarSpec) -> VarSpec:
    return x.with_shape(*x.shape[:2], *[-1] * (x.rank - 2))


@operator("X, OutSize, SizeTensor, Scale -> Out", infer=_resample_shape, no_grad=_SIZES)
def resample(
    x: Tensor,
    out_size: Tensor | None,
    size_parts: list[Tensor] | None,
    scale_tensor: Tensor | None,
    *,
    sizes: Sequence[int] = (),
    scale: Sequence[float] = (),
    method: Method = "linear",
    align_corners: bool = True,
    align_mode: int = 1,
) -> Tensor:
    """Resize each axis after the channels. With a scale, the new pixels are 1 / scale apart."""
    require(method == "nearest" or x.is_floating_point(), "only floats can be interpolated")
    given = out_size, size_parts, scale_tensor
    sizes, steps = resampled(x.shape[2:], *given, sizes, scale, align_corners)
    if tuple(sizes) == x.shape[2:]:
        return x
    centered = not align_corners and (method == "cubic" or (method == "linear" and not align_mode))
    for axis, (new_size, step) in enumerate(zip(sizes, steps), 2):
        places = torch.arange(new_size, dtype=torch.float32, device=x.device)
        places = (places + 0.5) * step - 0.5 if centered else places * step
        x = _sample(x, axis, places + 0.5 * (align_corners and method == "nearest"), method)
    return x


def resampled(
    old: Sequence[int],
    out_size: Tensor | None,
    size_parts: list[Tensor] | None,
    scale_tensor: Tensor | None,
    sizes: Sequence[int],
    scale: Sequence[float],
    align_corners: bool,
) -> tuple[list[int], list[float]]:
    """For each axis, the new size and how far apart the new pixels are."""
    scales = list(scale) if scale_tensor is None else scale_tensor.flatten().tolist()
    scales = [] if size_parts else scales * (len(old) if len(scales) == 1 else 1)
    if scales:
        sizes = [int(np.float32(size * each)) for size, each in zip(old, scales)]
    sizes = int_list(sizes, None if size_parts else out_size, size_parts)
    require(len(sizes) == len(old) and min(sizes) > 0, f"the new size cannot be {sizes}")
    steps = []
    for axis, (size, new_size) in enumerate(zip(old, sizes)):
        step = 1 / scales[axis] if scales else size / new_size
        if align_corners or new_size == 1:
            step = (size - 1) / (new_size - 1) if new_size > 1 else 0
        steps.append(step)
    return sizes, steps


def _sample(x: Tensor, axis: int, places: Tensor, method: Method) -> Tensor:
    """The values at fractional places along an axis, whose ends repeat."""

    def tap(offset: int) -> Tensor:
        return x.index_select(axis, (places.floor().long() + offset).clamp(0, x.shape[axis] - 1))

    if method == "nearest":
        return tap(0)
    fraction = (places - places.floor()).to(x.dtype).reshape(-1, *[1] * (x.ndim - 1 - axis))
    if method == "linear":
        return torch.lerp(tap(0), tap(1), fraction)
    # Keys's kernel with a = -0.75.
    near = [(1.25 * d - 2.25) * d * d + 1 for d in (fraction, 1 - fraction)]
    far = [-0.75 * (d - 1) * (d - 2) ** 2 for d in (1 + fraction, 2 - fraction)]
    return tap(-1) * far[0] + tap(0) * near[0] + tap(1) * near[1] + tap(2) * far[1]


def _grid_sample_shape(x: VarSpec, grid: VarSpec) -> VarSpec:
    require(x.rank == grid.rank, "X and Grid must have one rank")
    return floats(x).with_shape(*x.shape[:2], *grid.shape[1:-1])


@operator("X, Grid -> Out", infer=_grid_sample_shape)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["border", "reflection", "zeros"] = "zeros",
    align_corners: bool = True,
) -> Tensor:
    """The pixel at each place of a grid of any size, whose coordinates run from -1 to 1."""
    return F.grid_sample(x, grid.to(x.dtype), mode, padding_mode, align_corners)
