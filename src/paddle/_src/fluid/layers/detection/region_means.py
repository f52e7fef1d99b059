"""Layers that average the bins of regions. `rois` has a sequence of (x1, y1, x2, y2) an image."""

from collections.abc import Sequence

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, checked
from paddle._src.fluid.layers.utils import convert_to_list

__all__ = ["deformable_roi_pooling", "prroi_pool", "psroi_pool"]


@checked(output_channels=(int,), spatial_scale=(float,), pooled_height=(int,), pooled_width=(int,))
def psroi_pool(
    input: Variable,
    rois: Variable,
    output_channels: int,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    name: str | None = None,
) -> Variable:
    """R-FCN's pooling: each bin's mean in its own channels, as [regions, channels, height, width].

    Args:
        input: [N, output_channels * pooled_height * pooled_width, H, W].
        output_channels, pooled_height, pooled_width: The shape of a region's result.
        spatial_scale: The size of the input over that of the image in which `rois` are measured.
    """
    return emit(
        "psroi_pool",
        name,
        X=input,
        ROIs=rois,
        output_channels=output_channels,
        spatial_scale=spatial_scale,
        pooled_height=pooled_height,
        pooled_width=pooled_width,
    )


@accepts_earlier(
    ["input rois spatial_scale pooled_height pooled_width name"],
    kinds={"batch_roi_nums": (Variable, type(None))},
)
@checked(spatial_scale=(float,), pooled_height=(int,), pooled_width=(int,))
def prroi_pool(
    input: Variable,
    rois: Variable,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
    batch_roi_nums: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """The exact mean of the interpolated input over each bin, as [regions, C, height, width].

    Nothing is rounded, so `rois` get a gradient too.

    Args:
        input: [N, C, H, W].
        spatial_scale: The size of the input over that of the image in which `rois` are measured.
        pooled_height, pooled_width: The size of the grid of bins.
        batch_roi_nums: The number of regions of each image, in place of the LoD of `rois`.
    """
    return emit(
        "prroi_pool",
        name,
        X=input,
        ROIs=rois,
        BatchRoINums=batch_roi_nums,
        spatial_scale=spatial_scale,
        pooled_height=pooled_height,
        pooled_width=pooled_width,
    )


@checked(
    input=WIDE_FLOATS,
    rois=WIDE_FLOATS,
    trans=WIDE_FLOATS,
    group_size=(list, tuple),
    part_size=(list, tuple),
)
def deformable_roi_pooling(
    input: Variable,
    rois: Variable,
    trans: Variable,
    no_trans: bool = False,
    spatial_scale: float = 1.0,
    group_size: Sequence[int] = [1, 1],
    pooled_height: int = 1,
    pooled_width: int = 1,
    part_size: Sequence[int] | None = None,
    sample_per_part: int = 1,
    trans_std: float = 0.1,
    position_sensitive: bool = False,
    name: str | None = None,
) -> Variable:
    """The mean of samples in bins that learned offsets move, as [regions, channels, height, width].

    Args:
        input: [N, C, H, W].
        rois: [regions, 4], a sequence for each image.
        trans: [regions, 2 * classes, *part_size]. A bin moves by `trans * trans_std` times the
            region's size, unless `no_trans` is set. The classes share out the channels.
        spatial_scale: The factor from the coordinates of `rois` to those of `input`.
        group_size: The grid of bins that read different channels.
        pooled_height, pooled_width: The size of the grid of bins.
        part_size: The grid of offsets, by default that of the bins.
        sample_per_part: The samples along each side of a bin.
        position_sensitive: Whether the result has C / (height * width) channels, and not C.
    """
    bins = [pooled_height, pooled_width]
    out, _ = emit(
        "deformable_psroi_pooling",
        name,
        Input=input,
        ROIs=rois,
        Trans=trans,
        no_trans=no_trans,
        spatial_scale=spatial_scale,
        output_dim=input.shape[1] // (pooled_height * pooled_width if position_sensitive else 1),
        group_size=convert_to_list(group_size, 2, "group_size"),
        pooled_height=pooled_height,
        pooled_width=pooled_width,
        part_size=convert_to_list(bins if part_size is None else part_size, 2, "part_size"),
        sample_per_part=sample_per_part,
        trans_std=trans_std,
    )
    return out
