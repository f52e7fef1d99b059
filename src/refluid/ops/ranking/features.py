"""Operators that pick columns or samples from a batch of features."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from refluid.core.dtypes import ints, numbers
from refluid.core.primitive import operator
from refluid.core.shapes import product, require_shape
from refluid.core.transfers import to_device, to_host
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import Level, LoD, VarSpec, VarType
from refluid.ops.sequence.rows import range_indices, require_same_count, take


def _columns(width: int, start: int, length: int) -> slice:
    require(-width <= start < width, f"start_index {start} is outside {width} columns")
    start %= width
    end = width if length < 0 else start + length
    require(end <= width, f"{length} columns from {start} do not fit in {width}")
    return slice(start, end)


def _partial_sum_shape(xs: list[VarSpec], *, start_index: int, length: int) -> VarSpec:
    first = numbers(xs[0])
    require_shape("X", first.shape, (-1, -1))
    for x in xs:
        require_shape("each X", x.shape, first.shape)
        require(x.dtype is first.dtype, "each X must have the same dtype")
    if first.shape[1] >= 0:
        columns = _columns(first.shape[1], start_index, length)
        length = columns.stop - columns.start
    return first.with_shape(first.shape[0], max(length, -1))


def _partial_concat_shape(xs: list[VarSpec], *, start_index: int, length: int) -> VarSpec:
    part = _partial_sum_shape(xs, start_index=start_index, length=length)
    return part.with_shape(part.shape[0], product([part.shape[1], len(xs)]))


def _parts(xs: list[Tensor], start: int, length: int) -> list[Tensor]:
    for x in xs:
        require_shape("each X", x.shape, xs[0].shape)
    return [x[:, _columns(x.shape[1], start, length)] for x in xs]


@operator("X -> Out", infer=_partial_concat_shape, lod_from="X")
def partial_concat(xs: list[Tensor], *, start_index: int = 0, length: int = -1) -> Tensor:
    """The same columns of each matrix, side by side."""
    return torch.cat(_parts(xs, start_index, length), dim=1)


@operator("X -> Out", infer=_partial_sum_shape, lod_from="X")
def partial_sum(xs: list[Tensor], *, start_index: int = 0, length: int = -1) -> Tensor:
    """The sum of the same columns of each matrix."""
    return torch.stack(_parts(xs, start_index, length)).sum(0, dtype=xs[0].dtype)


def _filter_by_instag_shape(x: VarSpec, tags: VarSpec, wanted: VarSpec) -> tuple[VarSpec, ...]:
    require_shape("Ins", numbers(x).shape, (-1, -1))
    ints(tags), ints(wanted)
    kept = replace(x, lod_level=1)
    return (
        kept.with_shape(-1, x.shape[1]),
        kept.with_shape(-1, 1).with_dtype(VarType.FP32),
        kept.with_shape(-1, 3).with_dtype(VarType.INT64),
    )


@operator(
    "Ins, Ins_tag, Filter_tag -> Out, LossWeight, IndexMap",
    infer=_filter_by_instag_shape,
    no_grad=["Ins_tag", "Filter_tag"],
)
def filter_by_instag(
    x: Ragged, tags: Ragged, wanted: Tensor, *, is_lod: bool, out_val_if_empty: int = 0
) -> tuple[Ragged, Ragged, Ragged]:
    """The samples that have a wanted tag, each with the weight 1, or else one row of weight 0.

    A row of IndexMap has a sample's first row in Out and in Ins, and how many rows it has.
    """
    samples = x.sequences if is_lod else Level(np.arange(len(x.rows) + 1))
    require_same_count("samples in Ins", samples.count, "in Ins_tag", tags.sequences.count)
    require_same_count("tags", tags.rows.numel(), "rows in Ins_tag", tags.sequences.total)
    hits = np.isin(to_host(tags.rows).numpy().ravel(), to_host(wanted).numpy())
    kept = np.unique(tags.sequences.segment_ids[hits])
    if len(kept):
        level, starts = Level.from_lengths(samples.lengths[kept]), samples.offsets[kept]
        rows = take(x.rows, range_indices(starts, level))
    else:
        level, starts = Level([0, 1]), np.ones(1, np.int64)
        # A sum of no rows keeps the result on the tape.
        rows = x.rows[:0].sum(0, keepdim=True, dtype=x.rows.dtype) + out_val_if_empty
    weights = rows.new_full((level.count, 1), min(len(kept), 1), dtype=torch.float32)
    places = to_device(np.column_stack([level.offsets[:-1], starts, level.lengths]), rows.device)
    singles = LoD([Level(np.arange(level.count + 1))])
    return Ragged(rows, LoD([level])), Ragged(weights, singles), Ragged(places, singles)
