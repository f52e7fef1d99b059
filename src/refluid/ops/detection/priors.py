"""The fixed boxes that a single-shot detector refines."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.errors import require
from refluid.ir import VarSpec, VarType


def distinct_ratios(aspect_ratios: Sequence[float], flip: bool) -> list[float]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, _to_float32(1 / ratio)] if flip else [ratio]
    return ratios


def _to_float32(number: float) -> float:
    return torch.tensor(number, dtype=torch.float32).item()


def box_sizes(
    min_sizes: Sequence[float], max_sizes: Sequence[float], ratios: list[float], squares_first: bool
) -> list[tuple[float, float]]:
    """The width and height of each of a cell's boxes."""
    sizes = []
    for index, size in enumerate(min_sizes):
        shapes = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            side = math.sqrt(_to_float32(size * max_sizes[index]))
            shapes.insert(1 if squares_first else len(shapes), (side, side))
        sizes += shapes
    return sizes


def _prior_box_shape(
    features: VarSpec,
    image: VarSpec,
    *,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    flip: bool,
    step_w: float,
    step_h: float,
) -> tuple[VarSpec, VarSpec]:
    require_shape("Input", features.shape, [-1] * 4)
    require_shape("Image", image.shape, [-1] * 4)
    require(min(min_sizes, default=0) > 0, f"min_sizes must be positive, not {list(min_sizes)}")
    require(min(aspect_ratios, default=1) > 0, "aspect_ratios must be positive")
    require(len(variances) == 4 and min(variances) > 0, "it takes four positive variances")
    require(min(step_w, step_h) >= 0, "steps cannot be negative")
    if max_sizes:
        require(
            len(max_sizes) == len(min_sizes) and all(a < b for a, b in zip(min_sizes, max_sizes)),
            f"each of min_sizes {list(min_sizes)} needs a greater max_size, not {list(max_sizes)}",
        )
    count = len(distinct_ratios(aspect_ratios, flip)) * len(min_sizes) + len(max_sizes)
    dtype = VarType.FP64 if features.dtype is VarType.FP64 else VarType.FP32
    boxes = VarSpec((*features.shape[2:], count, 4), dtype)
    return boxes, boxes


@operator("Input, Image -> Boxes, Variances", infer=_prior_box_shape, no_grad=True)
def prior_box(
    features: Tensor,
    image: Tensor,
    *,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    """Boxes of several shapes around each cell of a feature map, as fractions of the image."""
    # Priors of one size often overlap a true box equally, and the last bit decides which is
    # matched. So this rounds at the same steps as Fluid.
    dtype = torch.float64 if features.dtype == torch.float64 else torch.float32
    (rows, columns), (height, width) = features.shape[2:], image.shape[2:]
    extent = image.new_tensor([width, height], dtype=dtype)
    steps = extent / extent.new_tensor([columns, rows])
    if step_w and step_h:
        steps = extent.new_tensor([step_w, step_h])
    centers = (
        grid_coordinates(rows, columns, extent).permute(1, 2, 0)[:, :, None] + offset
    ) * steps
    ratios = distinct_ratios(aspect_ratios, flip)
    half_sizes = (
        extent.new_tensor(box_sizes(min_sizes, max_sizes, ratios, min_max_aspect_ratios_order)) / 2
    )
    boxes = torch.cat([(centers - half_sizes) / extent, (centers + half_sizes) / extent], -1)
    if clip:
        boxes.clamp_(0, 1)
    return boxes, extent.new_tensor(variances).expand_as(boxes).contiguous()


def grid_coordinates(rows: int, columns: int, like: Tensor) -> Tensor:
    """[2, rows, columns]: the column of each cell of a grid, and its row."""
    counts = (torch.arange(size, dtype=like.dtype, device=like.device) for size in (columns, rows))
    return torch.stack(torch.meshgrid(*counts, indexing="xy"))
