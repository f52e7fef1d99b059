"""Regrouping and choosing among sequences and sub-sequences."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from refluid.core.checks import check_indices
from refluid.core.primitive import operator
from refluid.core.transfers import to_device
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet, require
from refluid.ir import Level, LoD, VarSpec
from refluid.ir.lod import Indices
from refluid.ops.control_flow.selection import drop_outer_levels, index_select, item_count
from refluid.ops.sequence.rows import (
    outer_sequences,
    padded,
    range_indices,
    require_same_count,
    take,
)
from refluid.ops.sequence.segments import segment_argmax


def _select_rows_shape(x: VarSpec) -> VarSpec:
    return x.with_shape(-1, *x.shape[1:])


@operator("X -> Out", infer=lambda x: replace(x, lod_level=1))
def v2_outer_sequences(x: Ragged) -> Ragged:
    """The same rows with one level of LoD: the outermost sequences."""
    return outer_sequences(x)


def _windows_shape(x: VarSpec, *, stride: int) -> VarSpec:
    require(stride > 0, f"the stride must be positive, not {stride}")
    return replace(x, lod_level=x.lod_level + 1)


@operator("X -> Out", infer=_windows_shape)
def v2_windows(x: Ragged, *, stride: int, from_end: bool = False) -> Ragged:
    """Cut each sequence into windows of `stride` rows. The last, or first, may be short."""
    level = x.sequences
    windows = Level.from_lengths(-(-level.lengths // stride))
    starts = windows.positions * stride
    if from_end:
        starts = np.maximum(starts - (-level.lengths % stride)[windows.segment_ids], 0)
    cuts = Level(np.append(level.offsets[windows.segment_ids] + starts, level.total))
    return Ragged(x.rows, LoD((*x.lod.outer, windows, cuts)))


@operator("X -> Out", infer=lambda x: replace(x, lod_level=max(x.lod_level - 1, 0)), no_grad=True)
def v2_max_index(x: Ragged) -> Ragged:
    """The batch row of each sequence's first maximum in each column, as a float, or 0 if empty."""
    rows = segment_argmax(x.rows, level=x.sequences).clamp(min=0)
    return Ragged(rows.to(x.rows.dtype), x.lod.outer)


@operator("X -> Out", infer=lambda x: x)
def v2_reverse_steps(x: Ragged) -> Ragged:
    """Turn each outermost sequence back to front. Its sub-sequences each keep their order."""
    require(x.lod, "it needs sequences")
    outer = x.lod[0]
    rows, inner = index_select(
        drop_outer_levels(x, 1), outer.offsets[1:][outer.segment_ids] - 1 - outer.positions
    )
    return Ragged(rows, LoD((outer, *inner)))


@operator("X, Index -> Out", infer=_select_rows_shape, no_grad=["Index"])
def v2_pick(x: Ragged, index: Tensor) -> Ragged:
    """The outermost sequences, or the rows, that Index numbers."""
    check_indices("index", index, item_count(x))
    return index_select(drop_outer_levels(x, 0), index.reshape(-1).cpu().numpy())


def _kmax_scores_shape(x: VarSpec, *, beam_size: int) -> VarSpec:
    return x.with_shape(-1, beam_size)


@operator("X -> Out", infer=_kmax_scores_shape, no_grad=True)
def v2_kmax_scores(x: Ragged, *, beam_size: int = 1) -> Tensor:
    """The indices of each innermost sequence's highest scores, as floats. -1 fills up a row."""
    level = x.sequences
    lowest = x.rows.new_full([1], -torch.inf)
    table = padded(x.rows.reshape(-1), level, max(level.longest, beam_size), lowest)
    indices = table.argsort(dim=1, descending=True, stable=True)[:, :beam_size]
    lengths = to_device(level.lengths[:, None], indices.device)
    return indices.where(indices < lengths, -1).to(x.rows.dtype)


def _index_table(table: Tensor, level: Level) -> Indices:
    require_same_count("rows of choices", len(table), "sequences", level.count)
    return table.numpy(force=True).astype(np.int64)


def _valid_prefix(*tables: Indices) -> np.ndarray:
    return np.logical_and.accumulate(np.all([table != -1 for table in tables], axis=0), axis=1)


@operator("X, Index -> Out", infer=_select_rows_shape, no_grad=["Index"])
def v2_sub_sequences(x: Ragged, index: Tensor) -> Ragged:
    """From each nested sequence, the sub-sequences that its row of Index names before any -1."""
    require(len(x.lod) == 2, "X must hold nested sequences")
    outer = x.lod[0]
    table = _index_table(index, outer)
    used = _valid_prefix(table)
    if (wrong := used & ((table < 0) | (table >= outer.lengths[:, None]))).any():
        raise EnforceNotMet(f"a sequence has no sub-sequence {table[wrong][0]}")
    rows, inner = index_select(drop_outer_levels(x, 1), (outer.offsets[:-1, None] + table)[used])
    return Ragged(rows, LoD((Level.from_lengths(used.sum(1)), *inner)))


@operator("X, Starts, Ends -> Out", infer=_select_rows_shape, no_grad=["Starts", "Ends"])
def v2_slices(x: Ragged, starts: Tensor | None, ends: Tensor | None) -> Ragged:
    """Cut from each innermost sequence a new one for each start and end, inclusive, before a -1."""
    level = x.sequences
    given = [_index_table(table, level) for table in (starts, ends) if table is not None]
    require(given, "it needs Starts or Ends")
    used, lengths = _valid_prefix(*given), level.lengths[:, None]
    first = given[0] if starts is not None else np.zeros_like(given[0])
    last = given[-1] if ends is not None else np.broadcast_to(lengths - 1, used.shape)
    if (wrong := used & ((first < 0) | (first > last) | (last >= lengths))).any():
        raise EnforceNotMet(f"a sequence has no rows {first[wrong][0]} to {last[wrong][0]}")
    slices = Level.from_lengths((last - first + 1)[used])
    rows = take(x.rows, range_indices((level.offsets[:-1, None] + first)[used], slices))
    counts = Level.from_lengths(used.sum(1))
    return Ragged(rows, LoD((*(Level(counts.offsets[o.offsets]) for o in x.lod.outer), slices)))
