"""The two halves of a spatial transformer: a grid of places, and the pixels at those places."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.errors import require
from refluid.ir import VarSpec


def _affine_grid_shape(
    theta: VarSpec, shape: VarSpec | None, *, output_shape: Sequence[int]
) -> VarSpec:
    require_shape("Theta", theta.shape, [-1, 2, 3])
    require(output_shape or shape, "it needs output_shape or OutputShape")
    require(len(output_shape) in (0, 4), f"output_shape must be NCHW, not {list(output_shape)}")
    return floats(theta).with_shape(theta.shape[0], -1, -1, 2)


@operator(
    "Theta, OutputShape -> Output",
    infer=_affine_grid_shape,
    lod_from="Theta",
    no_grad=["OutputShape"],
)
def affine_grid(theta: Tensor, shape: Tensor | None, *, output_shape: Sequence[int] = ()) -> Tensor:
    """`Theta @ (x, y, 1)` for each pixel, where x and y run from -1 to 1, corner to corner."""
    sizes = list(output_shape) if output_shape or shape is None else shape.flatten().tolist()
    require(len(sizes) == 4 and min(sizes[2:]) > 0, f"the shape must be NCHW, not {sizes}")
    y, x = (torch.linspace(-1, 1, n, dtype=theta.dtype, device=theta.device) for n in sizes[2:])
    per_x, per_y, shift = theta[:, None, None].unbind(-1)
    return per_x * x[:, None] + per_y * y[:, None, None] + shift


def _grid_sampler_shape(x: VarSpec, grid: VarSpec) -> VarSpec:
    require_shape("X", x.shape, [-1] * 4)
    require_shape("Grid", grid.shape, [x.shape[0], *x.shape[2:], 2])
    return floats(x)


def _declared_grid_sampler_shape(x: VarSpec, grid: VarSpec) -> VarSpec:
    require_shape("X", x.shape, [-1] * 4)
    require_shape("Grid", grid.shape, [-1, -1, -1, 2])
    return x


@operator(
    "X, Grid -> Output",
    infer=_grid_sampler_shape,
    declares=_declared_grid_sampler_shape,
    lod_from="X",
)
def grid_sampler(x: Tensor, grid: Tensor) -> Tensor:
    """Interpolate linearly at each (x, y) of the grid. Pixels outside the image are zeros."""
    require_shape("Grid", grid.shape, [len(x), *x.shape[2:], 2])
    return F.grid_sample(x, grid.to(x.dtype), align_corners=True)
