"""Prior boxes that tile each cell several times over, for small objects such as faces."""

from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, check_type, checked


@checked(input=WIDE_FLOATS)
def density_prior_box(
    input: Variable,
    image: Variable,
    densities: Any = None,
    fixed_sizes: Any = None,
    fixed_ratios: Any = None,
    variance: Sequence[float] = [0.1, 0.1, 0.2, 0.2],
    clip: bool = False,
    steps: Sequence[float] = [0.0, 0.0],
    offset: float = 0.5,
    flatten_to_2d: bool = False,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """Boxes around each cell of `input` as fractions of `image`, and their variances.

    Both are [H, W, boxes a cell, 4], or with `flatten_to_2d` [boxes, 4].

    Args:
        densities: For each of `fixed_sizes`, the d of the d by d boxes that tile a cell.
        fixed_sizes: The sides of square boxes, in pixels.
        fixed_ratios: Widths over heights. Each size comes in each, with the same area.
        variance: The four numbers that each box gets as its variances.
        clip: Also pull in the boxes that lie wholly outside the image. The others are always cut to
            it.
        steps: The width and height of a cell in pixels, or zeros to divide the image evenly.
        offset: Where a cell's middle is, as a fraction of the cell.
    """
    lists = {"densities": densities, "fixed_sizes": fixed_sizes, "fixed_ratios": fixed_ratios}
    for argument, value in lists.items():
        check_type("density_prior_box", argument, value, list, tuple)
    if len(densities) != len(fixed_sizes):
        raise ValueError("densities and fixed_sizes must have the same length")
    if not isinstance(steps, list | tuple) or len(steps) != 2:
        raise ValueError(f"steps must be a width and a height, not {steps!r}")
    return emit(
        "density_prior_box",
        name,
        Input=input,
        Image=image,
        variances=list(variance),
        clip=clip,
        step_w=float(steps[0]),
        step_h=float(steps[1]),
        offset=offset,
        densities=list(map(int, densities)),
        fixed_sizes=list(map(float, fixed_sizes)),
        fixed_ratios=list(map(float, fixed_ratios)),
        flatten_to_2d=flatten_to_2d,
        stop_gradient=True,
    )
