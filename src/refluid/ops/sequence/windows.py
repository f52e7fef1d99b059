"""Operators that slide a window along each sequence, or over an image to make one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.dtypes import floats, ints
from refluid.core.interpreter import bind
from refluid.core.primitive import operator
from refluid.core.shapes import axis_size, product, require_shape
from refluid.core.transfers import level_array, to_device
from refluid.core.values import Ragged
from refluid.core.vjp import recomputed_gradients
from refluid.errors import EnforceNotMet, require
from refluid.ir import Level, LoD, VarSpec
from refluid.ir.lod import Indices
from refluid.ops.math.linear import linear
from refluid.ops.math.named_activations import ACTIVATIONS
from refluid.ops.sequence.rows import filter_rows, require_one_column, take
from refluid.ops.sequence.segments import segment_pool


def _window_rows(level: Level, start: int, length: int, fillers: int) -> Indices:
    """[rows, length]: for each row, the numbers of those from `start` places after it.

    Beyond the ends of a sequence stand fillers, numbered after the rows: one for everywhere, or the
    rows that precede every sequence and then those that follow it.
    """
    shifts = np.arange(start, start + length)
    places = level.positions[:, None] + shifts
    past_end = places - level.lengths[level.segment_ids, None]
    outside = level.total
    if fillers > 1:
        outside += max(-start, 0) + np.where(places < 0, places, past_end)
    inside = np.arange(level.total)[:, None] + shifts
    return np.where((places >= 0) & (past_end < 0), inside, outside)


def _windows(rows: Tensor, level: Level, start: int, length: int, filler: Tensor) -> Tensor:
    numbers = _window_rows(level, start, length, len(filler))
    return take(torch.cat([rows, filler]), numbers.ravel()).view(level.total, length, rows.shape[1])


def _matrix(rows: Tensor) -> Tensor:
    """`fluid.embedding` gives [rows, 1, width] when its ids are fed as a column."""
    if rows.ndim == 3 and rows.shape[1] == 1:
        return rows[:, 0]
    if rows.ndim != 2:
        raise EnforceNotMet(f"X must be a matrix, but has shape {list(rows.shape)}")
    return rows


def _sequence_conv_shape(
    x: VarSpec, _: VarSpec | None, weight: VarSpec, *, context_length: int
) -> VarSpec:
    require(floats(x).rank == 2, "X must be a matrix")
    require(context_length > 0, f"the filter size must be positive, not {context_length}")
    require_shape("Filter", weight.shape, (product([context_length, x.shape[1]]), -1))
    return x.with_shape(x.shape[0], weight.shape[1])


@operator(
    "X, PaddingData, Filter -> Out",
    infer=_sequence_conv_shape,
    lod_from="X",
    refuses={"contextStride": 1},
)
def sequence_conv(
    x: Ragged,
    padding: Tensor | None,
    weight: Tensor,
    *,
    context_length: int,
    context_start: int = 0,
    padding_trainable: bool = False,
) -> Tensor:
    """Multiply the window of rows around each row by Filter. No window crosses sequences."""
    rows = _matrix(x.rows)
    width = rows.shape[1]
    if not padding_trainable:
        padding = rows.new_zeros(1, width)
    elif padding is None:
        raise EnforceNotMet("paddingTrainable needs the input PaddingData")
    else:
        height = max(-context_start, 0) + max(context_start + context_length - 1, 0)
        require_shape("PaddingData", padding.shape, (height, width))
    windows = _windows(rows, x.sequences, context_start, context_length, padding)
    return linear(windows.flatten(1), weight, None)


def _unfolded_shape(x: VarSpec, *, length: int) -> VarSpec:
    return x.with_shape(x.shape[0], product([length, x.shape[1]]))


@operator("X -> Out", infer=_unfolded_shape, lod_from="X", internal=True)
def sequence_unfold(x: Ragged, *, start: int, length: int) -> Tensor:
    """For each row of a matrix, `length` rows side by side, with zeros outside its sequence."""
    zeros = x.rows.new_zeros(1, x.rows.shape[1])
    return _windows(x.rows, x.sequences, start, length, zeros).flatten(1)


@operator("Grad, X -> Out", infer=lambda grad, x: x, lod_from="X", no_grad=True, internal=True)
def sequence_fold(grad: Tensor, x: Ragged, *, start: int, length: int) -> Tensor:
    """The gradient of `sequence_unfold`."""
    level, width = x.sequences, x.rows.shape[1]
    numbers = to_device(_window_rows(level, start, length, 1).ravel(), grad.device)
    sums = grad.new_zeros(level.total + 1, width)
    return sums.index_add_(0, numbers, grad.reshape(len(numbers), width))[:-1]


@sequence_unfold.vjp
def _sequence_unfold_vjp(grad: Any, x: Any, *, start: int, length: int) -> Any:
    return bind(sequence_fold, grad, x, start=start, length=length)


def window_matmul(rows: Tensor, windows: Tensor, weight: Tensor) -> Tensor:
    return linear(torch.embedding(rows, windows).flatten(1), weight, None)


def _maxima_shape(rows: VarSpec, windows: VarSpec, weight: VarSpec, *, level: Level) -> VarSpec:
    return rows.with_shape(level.count, axis_size(weight, -1))


@operator("X, Windows, Filter -> Out", infer=_maxima_shape, no_grad=["Windows"], internal=True)
def window_maxima(rows: Tensor, windows: Tensor, weight: Tensor, *, level: Level) -> Tensor:
    """`windows` is [level.total, length], and picks from `rows`. An empty sequence gives zeros."""
    return segment_pool(window_matmul(rows, windows, weight), level, "MAX")


@operator(
    "X, Filter, Bias -> Out",
    infer=lambda x, weight: x.with_shape(-1, weight.shape[1]),
    weights=["Filter"],
    internal=True,
)
def sequence_conv_max(
    x: Ragged,
    weight: Tensor,
    bias: Tensor | None,
    *,
    context_length: int,
    context_start: int,
    activation: str,
    pad_value: float,
) -> Ragged:
    """sequence_conv, a bias, an activation and the maximum over each sequence."""
    level, device = x.sequences, x.rows.device
    numbers = level_array(level, _window_rows, device, context_start, context_length, 1)
    peaks = window_maxima(F.pad(_matrix(x.rows), (0, 0, 0, 1)), numbers, weight, level=level)
    pooled = ACTIVATIONS[activation](peaks if bias is None else peaks + bias)
    empty = to_device(level.lengths[:, None] == 0, device)
    return Ragged(pooled.masked_fill(empty, pad_value), x.lod.outer)


def _row_conv_shape(x: VarSpec, weight: VarSpec) -> VarSpec:
    require_shape("Filter", weight.shape, (-1, x.shape[-1]))
    return floats(x)


@operator("X, Filter -> Out", infer=_row_conv_shape, lod_from="X")
def row_conv(x: Ragged, weight: Tensor) -> Tensor:
    """Weigh each row and the next few, column by column. Without LoD, X is a padded batch."""
    if x.rows.ndim == 3 and not x.lod:
        rows, level = x.rows.flatten(0, 1), Level(np.arange(len(x.rows) + 1) * x.rows.shape[1])
    else:
        rows, level = x.rows, x.sequences
    require_shape("each row", rows.shape[1:], weight.shape[1:])
    windows = _windows(rows, level, 0, len(weight), rows.new_zeros(1, rows.shape[1]))
    return (windows * weight).sum(1).view(x.rows.shape)


@operator(
    "Grad, X, Filter -> XGrad, FilterGrad",
    infer=lambda grad, x, weight: (x, weight),
    lod_from={"XGrad": "X"},
    no_grad=True,
    internal=True,
)
def row_conv_backward(grad: Tensor, x: Ragged, weight: Tensor) -> tuple[Tensor, Tensor]:
    for_rows, for_weight = recomputed_gradients(
        lambda rows, taps: row_conv.reference(Ragged(rows, x.lod), taps), [x.rows, weight], grad
    )
    return for_rows, for_weight


@row_conv.vjp
def _row_conv_vjp(grad: Any, x: Any, weight: Any) -> Any:
    if x.spec.rank != 2:
        return NotImplemented
    return tuple(bind(row_conv_backward, grad, x, weight))


def _sequence_enumerate_shape(x: VarSpec, *, win_size: int) -> VarSpec:
    require(win_size > 0, f"win_size must be positive, not {win_size}")
    return ints(x).with_shape(x.shape[0], win_size)


@operator("X -> Out", infer=_sequence_enumerate_shape, lod_from="X", no_grad=True)
def sequence_enumerate(x: Ragged, *, win_size: int, pad_value: int = 0) -> Tensor:
    """The `win_size` ids that start at each id, with `pad_value` past the sequence's end."""
    require_one_column("X", x.rows)
    filler = x.rows.new_full((1, 1), pad_value)
    return _windows(x.rows.reshape(-1, 1), x.sequences, 0, win_size, filler).squeeze(2)


def _im2sequence_shape(
    x: VarSpec, *, kernels: Sequence[int], strides: Sequence[int], paddings: Sequence[int]
) -> VarSpec:
    require(x.rank == 4, "X must be a batch of images: [batch, channels, height, width]")
    require(len(kernels) == len(strides) == 2, "the filter size and the stride are two numbers")
    require(min(*kernels, *strides) > 0, "the filter size and the stride must be positive")
    require(len(paddings) == 4, "the padding is four numbers: top, left, bottom and right")
    return replace(floats(x), shape=(-1, product([x.shape[1], *kernels])), lod_level=1)


@operator("X, Y -> Out", infer=_im2sequence_shape, no_grad=["Y"])
def im2sequence(
    images: Tensor,
    true_sizes: Tensor | None,
    *,
    kernels: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0, 0, 0),
    out_stride: Sequence[int] = (1, 1),
) -> Ragged:
    """Make each image a sequence of its patches, in reading order.

    In a batch of several, Y / `out_stride` is the height and width that each image really fills.
    """
    count, size = len(images), np.array(images.shape[2:])
    sizes = np.tile(size, (count, 1))
    if true_sizes is not None and count > 1:
        require_shape("Y", true_sizes.shape, (count, 2))
        require(min(out_stride) > 0, "out_stride must be positive")
        sizes = -(-true_sizes.cpu().numpy().astype(np.int64) // out_stride)
    top, left, bottom, right = paddings
    grids = (sizes + np.array([top + bottom, left + right]) - kernels) // strides + 1
    taller, wider = (sizes - size).max(axis=0, initial=0).tolist()
    patches = F.pad(images, (left, right + wider, top, bottom + taller))
    patches = patches.unfold(2, kernels[0], strides[0]).unfold(3, kernels[1], strides[1])
    down, across = patches.shape[2:4]
    rows = patches.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(0, 2)
    whole = Ragged(rows, LoD([Level(np.arange(count + 1) * down * across)]))
    lines, columns = np.arange(down) < grids[:, :1], np.arange(across) < grids[:, 1:]
    inside = lines[:, :, None] & columns[:, None, :]
    return whole if inside.all() else filter_rows(whole, torch.as_tensor(inside))
