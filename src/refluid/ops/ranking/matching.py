"""Operators on the match matrices of pairs of texts.

Each pair has an image [channels, length of one text, length of the other]. A batch is all their
values in one column, with a sequence for each image.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.core.transfers import level_array, to_device
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import Level, LoD, VarSpec
from refluid.ir.lod import Indices
from refluid.ops.sequence.rows import padded, require_same_count


def _inside(heights: Indices, widths: Indices, like: Tensor) -> Tensor:
    """Where each image lies in a padded batch [images, channels, height, width]."""
    rows, columns = (
        to_device(np.arange(size) < sizes[:, None], like.device)
        for sizes, size in zip((heights, widths), like.shape[2:])
    )
    return (rows[:, None, :, None] & columns[:, None, None, :]).expand_as(like)


def _packed(images: Tensor, heights: Indices, widths: Indices) -> Ragged:
    values = images.masked_select(_inside(heights, widths, images))
    return Ragged(values[:, None], LoD([Level.from_lengths(images.shape[1] * heights * widths)]))


def _unpacked(x: Ragged, channels: int, rows: Level, columns: Level, fill: float) -> Tensor:
    require_same_count("sequences in ROW", rows.count, "in COLUMN", columns.count)
    sizes = channels * rows.lengths * columns.lengths
    fits = np.array_equal(x.sequences.lengths, sizes) and x.rows.numel() == len(x.rows)
    require(fits, f"each sequence of X must be a column of {channels} * rows * columns values")
    shape = rows.count, channels, max(rows.longest, 1), max(columns.longest, 1)
    images = x.rows.new_full(shape, fill)
    return images.masked_scatter(_inside(rows.lengths, columns.lengths, images), x.rows)


def _column_of(x: VarSpec) -> VarSpec:
    return replace(floats(x), lod_level=1).with_shape(-1, 1)


def _match_matrix_shape(x: VarSpec, y: VarSpec, weight: VarSpec, *, dim_t: int) -> list[VarSpec]:
    require(x.rank == y.rank == 2, "X and Y must be matrices")
    require_shape("W", weight.shape, (x.shape[1], dim_t, y.shape[1]))
    return [_column_of(x)] * 2


@operator("X, Y, W -> Out, Tmp", infer=_match_matrix_shape)
def match_matrix_tensor(
    x: Ragged, y: Ragged, weight: Tensor, *, dim_t: int = 1
) -> tuple[Ragged, Tensor]:
    """`x @ W[:, t] @ y.T` for each pair of sequences and each channel t. Tmp is `x @ W`."""
    left, right = x.sequences, y.sequences
    require_same_count("sequences in X", left.count, "in Y", right.count)
    projected, zero = torch.tensordot(x.rows, weight, 1), weight.new_zeros(1)
    images = torch.einsum(
        "bltd,brd->btlr",
        padded(projected, left, left.longest, zero),
        padded(y.rows, right, right.longest, zero),
    )
    return _packed(images, left.lengths, right.lengths), projected.detach().reshape(-1, 1)


def _var_conv_shape(
    x: VarSpec, row: VarSpec, column: VarSpec, weight: VarSpec, **sizes: int
) -> list[VarSpec]:
    require(min(sizes.values()) > 0, "the channels, kernel and strides must be positive")
    window = sizes["input_channel"] * sizes["kernel_h"] * sizes["kernel_w"]
    require_shape("W", weight.shape, (sizes["output_channel"], window))
    return [_column_of(x)] * 2


@operator("X, ROW, COLUMN, W -> Out, Col", infer=_var_conv_shape, no_grad=["ROW", "COLUMN"])
def var_conv_2d(
    x: Ragged,
    row: Ragged,
    column: Ragged,
    weight: Tensor,
    *,
    input_channel: int = 1,
    output_channel: int = 1,
    stride_h: int = 1,
    stride_w: int = 1,
    kernel_h: int = 1,
    kernel_w: int = 1,
) -> tuple[Ragged, Ragged]:
    """Convolve each image with centered windows, over zeros beyond it. Col is those windows."""
    rows, columns = row.sequences, column.sequences
    images = _unpacked(x, input_channel, rows, columns, 0)
    margins = kernel_w // 2, (kernel_w - 1) // 2, kernel_h // 2, (kernel_h - 1) // 2
    windows = F.unfold(F.pad(images, margins), (kernel_h, kernel_w), stride=(stride_h, stride_w))
    grid = -(-images.shape[2] // stride_h), -(-images.shape[3] // stride_w)
    heights, widths = -(-rows.lengths // stride_h), -(-columns.lengths // stride_w)
    return (
        _packed((weight @ windows).unflatten(2, grid), heights, widths),
        _packed(windows.detach().unflatten(2, grid), heights, widths),
    )


def _topk_avg_shape(x: VarSpec, row: VarSpec, *, topks: Sequence[int], channel_num: int) -> VarSpec:
    require(min([*topks, channel_num]) > 0 < len(topks), "topks and channel_num must be positive")
    return floats(x).with_shape(row.shape[0], channel_num * len(topks))


@operator(
    "X, ROW, COLUMN -> Out",
    infer=_topk_avg_shape,
    lod_from="ROW",
    scratch=["pos"],
    no_grad=["ROW", "COLUMN"],
)
def sequence_topk_avg_pooling(
    x: Ragged, row: Ragged, column: Ragged, *, topks: Sequence[int], channel_num: int
) -> Tensor:
    """For each row, channel and k, the sum of up to k greatest values, divided by k."""
    rows, columns, device = row.sequences, column.sequences, x.rows.device
    images = _unpacked(x, channel_num, rows, columns, -torch.inf)
    lines = images[
        level_array(rows, "segment_ids", device), :, level_array(rows, "positions", device)
    ]
    best = lines.sort(dim=2, descending=True, stable=True).values[:, :, : max(topks)]
    real = np.arange(best.shape[2]) < columns.lengths[rows.segment_ids, None, None]
    sums = best.where(to_device(real, device), 0).cumsum(2)
    ks = torch.tensor(topks, device=device)
    return (sums[:, :, ks.clamp(max=best.shape[2]) - 1] / ks).flatten(1)
