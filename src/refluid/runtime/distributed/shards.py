"""Splits a batch into a shard for each place, and joins what the places give back."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch

from refluid.compiler import CPU
from refluid.core.sparse import SparseRows
from refluid.core.values import Ragged, TensorArray
from refluid.errors import EnforceNotMet, FeedError
from refluid.ir import LoD, ProgramDesc, VarDesc
from refluid.runtime.feeds import fed_value
from refluid.runtime.fetches import to_dense


def split_feed(program: ProgramDesc, feed: Mapping[str, Any], places: int) -> list[dict[str, Any]]:
    """Feeds of equal size but for the last, so that a small batch may serve fewer places.

    A persistable variable that is fed one row, such as a learning rate, goes to every place.
    """
    if places == 1:
        return [dict(feed)]
    shards, replicated = {}, {}
    for name, given in feed.items():
        var = program.blocks[0].vars[name]
        # The declared shape is that of a shard, and is checked when the shard is fed.
        tensor, lod = fed_value(VarDesc(name, var.spec), given, CPU)
        if var.persistable and len(tensor) == 1:
            replicated[name] = given
        else:
            shards[name] = _split(tensor, lod, places)
    counts = {name: len(parts) for name, parts in shards.items()}
    if len(set(counts.values())) > 1:
        raise FeedError(f"the feeds split into different numbers of places: {counts}")
    return [
        replicated | {name: parts[place] for name, parts in shards.items()}
        for place in range(min(counts.values(), default=places))
    ]


def _split(tensor: torch.Tensor, lod: LoD, places: int) -> list[Ragged]:
    samples = sample_count(Ragged(tensor, lod))
    if not samples:
        return [Ragged(tensor, lod)] * places
    shards = (lod.narrow(*span) for span in pairwise(shard_offsets(samples, places)))
    return [Ragged(tensor[rows], shard_lod) for shard_lod, rows in shards]


def sample_count(value: Ragged) -> int:
    return value.lod[0].count if value.lod else value.rows.shape[0]


def shard_offsets(samples: int, places: int) -> tuple[int, ...]:
    """The sample at which each shard starts, and their number."""
    return *range(0, samples, -(-samples // places)), samples


def merge_fetches(name: str, parts: Sequence[Ragged]) -> Ragged:
    """The places' values of a fetch, one after another along the first axis."""
    if len(parts) == 1:
        return parts[0]
    values, lods = zip(*parts)
    if all(isinstance(value, TensorArray) for value in values):
        if len(set(map(len, values))) > 1:
            raise _unmergeable(name, f"lengths {list(map(len, values))}")
        items = (merge_fetches(name, each) if all(each) else None for each in zip(*values))
        return Ragged(TensorArray(items))
    tensors = [value.cpu() for value in map(to_dense, values) if isinstance(value, torch.Tensor)]
    if not tensors:
        return parts[0]
    tensors = [tensor for tensor in tensors if len(tensor)] or tensors[:1]
    if len({tensor.shape[1:] for tensor in tensors}) > 1 or len(set(map(len, lods))) > 1:
        raise _unmergeable(name, f"shapes {[list(tensor.shape) for tensor in tensors]}")
    return Ragged(torch.cat(tensors), LoD.concat(lods))


def _unmergeable(name: str, found: str) -> EnforceNotMet:
    return EnforceNotMet(f"the places give {name!r} the {found}: fetch it with return_merged=False")


def sum_gradients(gradients: Sequence[Any], device: torch.device) -> torch.Tensor | SparseRows:
    """The sum of one parameter's gradients. Sparse ones stay sparse."""
    if len(gradients) == 1:
        return gradients[0]
    if isinstance(gradients[0], SparseRows):
        ids = torch.cat([each.ids.to(device) for each in gradients])
        values = torch.cat([each.values.to(device) for each in gradients])
        return SparseRows(ids, values, gradients[0].height)
    first, second, *others = (each.to(device) for each in gradients)
    total = first + second
    for other in others:
        total += other
    return total
