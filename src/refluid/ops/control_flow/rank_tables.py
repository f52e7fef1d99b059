"""Turns sequences into time steps and back. Longest first, each step is a prefix of the last."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.shapes import like_input
from refluid.core.values import Ragged, TensorArray
from refluid.errors import EnforceNotMet
from refluid.ir import NO_LOD, Level, LoD, VarSpec, VarType
from refluid.ir.caching import cached_property
from refluid.ir.lod import Indices
from refluid.ops.control_flow.arrays import array_of, item_of, length_shape
from refluid.ops.control_flow.blocks import Number
from refluid.ops.control_flow.selection import (
    concat_batches,
    drop_outer_levels,
    index_select,
    item_count,
)


class RankTable:
    """The sequences of a LoD's last level by falling length, with indices derived once."""

    def __init__(self, lod: LoD) -> None:
        self.lod = lod
        self.sequences = lod.innermost
        self.step_sizes: list[int] = self.sequences.step_sizes.tolist()

    def items(self) -> list[tuple[int, int]]:
        """The index and the length of each sequence, in rank order."""
        order = self.sequences.longest_first
        return list(zip(order.tolist(), self.sequences.lengths[order].tolist()))

    @cached_property
    def steps(self) -> Level:
        return Level.from_lengths(self.step_sizes)

    @cached_property
    def ranks(self) -> Indices:
        """For each item, the rank of its sequence."""
        return np.argsort(self.sequences.longest_first)[self.sequences.segment_ids]

    @cached_property
    def by_step(self) -> Indices:
        """The items in the order that the steps take them."""
        return self.by_step_in(self.sequences)

    def by_step_in(self, sequences: Level) -> Indices:
        starts = sequences.offsets[self.sequences.longest_first]
        return starts[self.steps.positions] + self.steps.segment_ids

    @cached_property
    def by_sequence(self) -> Indices:
        """The inverse of `by_step`."""
        return self.by_sequence_in(self.steps)

    def by_sequence_in(self, steps: Level) -> Indices:
        return steps.offsets[self.sequences.positions] + self.ranks


def _level_of(x: Ragged, level: int) -> Level:
    if not 0 <= level < len(x.lod):
        raise EnforceNotMet(
            f"it needs level {level} of X's LoD, which has {len(x.lod)} levels: feed a LoDTensor, "
            "such as fluid.create_lod_tensor makes"
        )
    return x.lod[level]


@operator("X -> Out", infer=lambda: VarSpec(kind=VarType.LOD_RANK_TABLE), no_grad=True)
def lod_rank_table(x: Ragged, *, level: int = 0) -> RankTable:
    """Rank the sequences of one level by length. Ties keep their order."""
    _level_of(x, level)
    return RankTable(LoD(x.lod[: level + 1]))


@operator("RankTable -> Out", infer=length_shape, no_grad=True)
def max_sequence_len(table: RankTable, *, device: torch.device) -> Tensor:
    return torch.full((1,), len(table.step_sizes), device=device)


max_sequence_len.on_scalars(lambda: lambda table: len(table.step_sizes))


def _covering_level(x: Ragged, table: RankTable) -> Level:
    own, ranked = _level_of(x, len(table.lod) - 1), table.sequences
    if own != ranked and (own.count != ranked.count or (own.lengths < ranked.lengths).any()):
        raise EnforceNotMet("X does not have the sequence lengths of the rank table")
    return own


@operator("X, RankTable -> Out", infer=like_input, no_grad=["RankTable"], internal=True)
def trim_to_table(x: Ragged, table: RankTable) -> Ragged:
    """Cut each sequence to its length in the table."""
    own, ranked = _covering_level(x, table), table.sequences
    if own == ranked:
        return x
    items = own.offsets[ranked.segment_ids] + ranked.positions
    rows, inner = index_select(drop_outer_levels(x, len(table.lod)), items)
    return Ragged(rows, LoD((*table.lod, *inner)))


def _lod_tensor_to_array_shape(x: VarSpec) -> VarSpec:
    return array_of(replace(x, lod_level=max(x.lod_level - 1, 0)))


@operator("X, RankTable -> Out", infer=_lod_tensor_to_array_shape, no_grad=["RankTable"])
def lod_tensor_to_array(x: Ragged, table: RankTable) -> TensorArray:
    """Item t holds the t-th element of each sequence that has one, in the table's order.

    If every sequence is empty there is one item, without rows, for memories to be shaped after.
    """
    own = _covering_level(x, table)
    order = table.by_step if own == table.sequences else table.by_step_in(own)
    rows, lod = index_select(drop_outer_levels(x, len(table.lod)), order)
    if not table.step_sizes:
        return TensorArray([Ragged(rows, lod)])
    # With one split in place of a slice a step, the gradient takes linear time.
    if not lod:
        return TensorArray(map(Ragged, rows.split_with_sizes(table.step_sizes)))
    lods = [lod.narrow(*bounds)[0] for bounds in pairwise(table.steps.offsets.tolist())]
    return TensorArray(map(Ragged, rows.split_with_sizes([each[-1].total for each in lods]), lods))


def _array_to_lod_tensor_shape(array: VarSpec) -> VarSpec:
    return item_of(replace(array, lod_level=array.lod_level + 1))


@operator("X, RankTable -> Out", infer=_array_to_lod_tensor_shape, no_grad=["RankTable"])
def array_to_lod_tensor(array: TensorArray, table: RankTable, *, device: torch.device) -> Ragged:
    """The inverse of lod_tensor_to_array."""
    steps = [array[step] for step in range(len(table.step_sizes))]
    sizes = list(map(item_count, steps))
    if sizes == table.step_sizes:
        order = table.by_sequence
    else:
        for step, (size, running) in enumerate(zip(sizes, table.step_sizes)):
            if size < running:
                raise EnforceNotMet(f"step {step} has {size} items for {running} sequences")
        order = table.by_sequence_in(Level.from_lengths(sizes))
    rows, inner = index_select(
        concat_batches(steps or [array[0] if array else array.blank(device)]), order
    )
    return Ragged(rows, LoD((*table.lod, *inner)))


@operator("X, RankTable, I -> Out", infer=like_input, no_grad=["RankTable", "I"])
def shrink_rnn_memory(x: Ragged, table: RankTable, index: Number) -> Ragged:
    """Keep the part of a memory that belongs to the sequences still running at a step."""
    step, (rows, lod) = int(index), x
    if step < 0:
        raise EnforceNotMet(f"there is no step {step}")
    running = table.step_sizes[step] if step < len(table.step_sizes) else 0
    if lod and lod[0].count >= running:
        if lod[0].count == running:
            return x
        kept, kept_rows = lod.narrow(0, running)
        return Ragged(rows[kept_rows], kept)
    height = rows.shape[0]
    if height < running:
        raise EnforceNotMet(f"the memory has {height} rows for {running} sequences")
    return Ragged(rows if height == running else rows[:running], NO_LOD)


@operator("X, RankTable -> Out", infer=like_input, no_grad=["RankTable"])
def reorder_lod_tensor_by_rank(x: Ragged, table: RankTable) -> Ragged:
    """Put the outermost sequences, or the rows, in the table's order."""
    if item_count(x) < table.sequences.count:
        raise EnforceNotMet(f"X has {item_count(x)} items for {table.sequences.count} sequences")
    return index_select(drop_outer_levels(x, 0), table.sequences.longest_first)
