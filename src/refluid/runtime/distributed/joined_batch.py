"""The feeds of several places as one batch, which a joined program takes."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch

from refluid.core.values import Ragged
from refluid.errors import FeedError
from refluid.ir import Level, LoD, ProgramDesc, VarDesc
from refluid.ops.state.places import split_by_place
from refluid.runtime.distributed.batching import Layout, Samples
from refluid.runtime.distributed.joining import PLACES, for_any_batch
from refluid.runtime.distributed.shards import sample_count, shard_offsets
from refluid.runtime.feeds import fed_value


class JoinedBatch(NamedTuple):
    # The last of each is `PLACES`.
    names: tuple[str, ...]
    values: list[Ragged]
    # Each feed's name and number of LoD levels.
    depths: tuple[tuple[str, int], ...]
    places: int

    def shards(self, value: Ragged, layout: Layout) -> list[Ragged]:
        if isinstance(layout, Samples):
            return split_by_place(value, self.values[-1], count=self.places, depth=layout.depth)
        return list(map(Ragged, value.rows.split(1)))


def whole_batch(
    program: ProgramDesc, feed: Mapping[str, Any], devices: Sequence[torch.device]
) -> JoinedBatch | None:
    """The batch that `split_feed` would cut up. It is None for a feed that may be wrong."""
    names, device = tuple(feed), devices[0]
    declared = program.cached(_declarations, names)
    try:
        values = [fed_value(var, given, device) for var, given in zip(declared, feed.values())]
    except FeedError:
        return None
    if not all(isinstance(value.rows, torch.Tensor) for value in values):
        return None
    counts = set(map(sample_count, values))
    if len(counts) != 1 or 0 in counts:
        return None
    return _batch(program, names, values, shard_offsets(counts.pop(), len(devices)))


def join_feeds(program: ProgramDesc, feeds: Sequence[Mapping[str, Ragged]]) -> JoinedBatch | None:
    """It is None unless the feeds of each place have the same number of samples."""
    columns = [[feed[name] for feed in feeds] for name in feeds[0]]
    if not all(isinstance(value.rows, torch.Tensor) for column in columns for value in column):
        return None
    counts = {tuple(map(sample_count, column)) for column in columns}
    kinds = ({(x.dtype, x.shape[1:], len(lod)) for x, lod in column} for column in columns)
    if len(counts) != 1 or 0 in (sizes := counts.pop()) or any(len(each) > 1 for each in kinds):
        return None
    joined = (zip(*column) for column in columns)
    values = [Ragged(torch.cat(rows), LoD.concat(lods)) for rows, lods in joined]
    return _batch(program, tuple(feeds[0]), values, (0, *accumulate(sizes)))


def _declarations(program: ProgramDesc, names: tuple[str, ...]) -> list[VarDesc]:
    return [for_any_batch(program.blocks[0].vars[name]) for name in names]


def _batch(
    program: ProgramDesc, names: tuple[str, ...], values: list[Ragged], offsets: tuple[int, ...]
) -> JoinedBatch | None:
    for name, (rows, lod) in zip(names, values):
        var = program.blocks[0].vars[name]
        shape = var.spec.shape
        # The batching rules go by declared ranks. Ids and labels may lack their axis of size 1.
        if not shape or (rows.ndim != len(shape) and rows.is_floating_point()):
            return None
        is_fixed = var.need_check_feed and not lod and shape[0] >= 0
        if is_fixed and any(end - start != shape[0] for start, end in pairwise(offsets)):
            return None
    depths = tuple((name, len(value.lod)) for name, value in zip(names, values))
    places = _places(offsets, values[0].rows.device)
    return JoinedBatch((*names, PLACES), [*values, places], depths, len(offsets) - 1)


@lru_cache(maxsize=64)
def _places(offsets: tuple[int, ...], device: torch.device) -> Ragged:
    return Ragged(torch.zeros(offsets[-1], device=device), LoD([Level(offsets)]))
