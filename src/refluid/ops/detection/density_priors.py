"""Prior boxes that tile each cell several times over, for small objects such as faces."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.detection.priors import grid_coordinates


def _density_prior_box_shape(
    features: VarSpec,
    image: VarSpec,
    *,
    variances: Sequence[float],
    flatten_to_2d: bool,
    step_w: float,
    step_h: float,
    fixed_sizes: Sequence[float],
    fixed_ratios: Sequence[float],
    densities: Sequence[int],
) -> tuple[VarSpec, VarSpec]:
    require_shape("Input", features.shape, [-1] * 4)
    require_shape("Image", image.shape, [-1] * 4)
    require(len(variances) == 4 and min(variances) > 0, "it takes four positive variances")
    require(min(step_w, step_h) >= 0, "steps cannot be negative")
    require(len(fixed_sizes) == len(densities), "each of fixed_sizes needs a density")
    positive = min([*fixed_sizes, *fixed_ratios, *densities], default=1) > 0
    require(positive, "fixed_sizes, fixed_ratios and densities must be positive")
    count = len(fixed_ratios) * sum(density**2 for density in densities)
    shape = (-1, 4) if flatten_to_2d else (*features.shape[2:], count, 4)
    boxes = floats(features).with_shape(*shape)
    return boxes, boxes


@operator("Input, Image -> Boxes, Variances", infer=_density_prior_box_shape, no_grad=True)
def density_prior_box(
    features: Tensor,
    image: Tensor,
    *,
    variances: Sequence[float],
    clip: bool = True,
    flatten_to_2d: bool = False,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    fixed_sizes: Sequence[float] = (),
    fixed_ratios: Sequence[float] = (),
    densities: Sequence[int] = (),
) -> tuple[Tensor, Tensor]:
    """For each size and ratio, a square lattice of boxes in each cell, as fractions of the image.

    No box reaches out of the image. `clip` also pulls in those that lie wholly outside.
    """
    (rows, columns), (height, width) = features.shape[2:], image.shape[2:]
    extent = features.new_tensor([width, height])
    steps = extent / extent.new_tensor([columns, rows])
    if step_w and step_h:
        steps = extent.new_tensor([step_w, step_h])
    side = int(steps.sum().item() / 2)
    # The lattice has whole pixels between its points.
    shapes = [
        [(at + 0.5) * (side // density) - side / 2 for at in (across, down)]
        + [size * math.sqrt(ratio) / 2, size / math.sqrt(ratio) / 2]
        for size, density in zip(fixed_sizes, densities)
        for ratio in fixed_ratios
        for down in range(density)
        for across in range(density)
    ]
    shifts, halves = extent.new_tensor(shapes).view(-1, 2, 2).unbind(1)
    cells = grid_coordinates(rows, columns, extent).permute(1, 2, 0)[:, :, None]
    centers = (cells + offset) * steps + shifts
    first, last = (centers - halves) / extent, (centers + halves) / extent
    boxes = torch.cat([first.clamp(min=0), last.clamp(max=1)], -1)
    boxes = boxes.clamp(0, 1) if clip else boxes
    boxes = boxes.flatten(0, 2) if flatten_to_2d else boxes
    return boxes, extent.new_tensor(variances).expand_as(boxes).contiguous()
