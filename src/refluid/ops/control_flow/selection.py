"""Picks whole sequences out of a batch and joins batches, at any depth of LoD."""

from collections.abc import Sequence

import torch

from refluid.core.transfers import to_device
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import Level, LoD
from refluid.ir.lod import Indices


def item_count(x: Ragged) -> int:
    """The number of outermost sequences, or of rows if there is no LoD."""
    return x.lod[0].count if x.lod else x.rows.shape[0]


def drop_outer_levels(x: Ragged, level: int) -> Ragged:
    """The same rows without the LoD's outer levels, checked against the LoD."""
    x.lod.check_rows(x.rows.shape[0])
    return Ragged(x.rows, LoD(x.lod[level:]))


def index_select(x: Ragged, items: Indices) -> Ragged:
    """The outermost sequences, or the rows, at these positions: one gather."""
    levels = []
    for level in x.lod:
        chosen = Level.from_lengths(level.lengths[items])
        items = level.offsets[items][chosen.segment_ids] + chosen.positions
        levels.append(chosen)
    return Ragged(x.rows.index_select(0, to_device(items, x.rows.device)), LoD(levels))


def concat_batches(parts: Sequence[Ragged]) -> Ragged:
    """One batch after another."""
    depth = len(parts[0].lod)
    require(all(len(part.lod) == depth for part in parts), "the parts have LoDs of unequal depth")
    whole = Ragged(torch.cat([part.rows for part in parts]), LoD.concat(part.lod for part in parts))
    return drop_outer_levels(whole, 0)
