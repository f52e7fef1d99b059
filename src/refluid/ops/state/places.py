"""The places' shards of a value that was computed for all of them at once.

`Places` has a row for each sample, and a sequence for each place. A value with a LoD has an
outermost sequence for each sample, and any other has the same number of rows for each.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from refluid.core.interpreter import bind
from refluid.core.primitive import operator
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import VarSpec


def row_offsets(x: Ragged, places: Ragged, depth: int) -> list[int]:
    """Where each place's rows start. `depth` is the number of LoD levels that `x` must have."""
    shards, rows = places.lod[0], x.rows.shape[0]
    fits = x.lod[0].count == shards.total if x.lod else not rows % shards.total
    require(fits and len(x.lod) == depth, "the value does not divide among the places")
    if x.lod:
        return x.lod.in_rows(0).offsets[shards.offsets].tolist()
    return [offset * (rows // shards.total) for offset in shards.offsets.tolist()]


def shard_sizes(x: Ragged, places: Ragged, depth: int) -> list[int]:
    return [end - start for start, end in pairwise(row_offsets(x, places, depth))]


def _shards_shape(x: VarSpec, *, count: int) -> list[VarSpec]:
    return [x.with_shape(-1, *x.shape[1:]) if x.rank else x] * count


@operator("X, Places -> Out", infer=_shards_shape, no_grad=["Places"], internal=True)
def split_by_place(x: Ragged, places: Ragged, *, count: int, depth: int) -> list[Ragged]:
    spans = pairwise(places.lod[0].offsets.tolist())
    return [
        Ragged(rows, x.lod and x.lod.narrow(*span)[0])
        for rows, span in zip(x.rows.split(shard_sizes(x, places, depth)), spans)
    ]


@operator(
    "X, Places -> Out",
    infer=lambda x, *, count: x.with_shape(count),
    no_grad=["Places"],
    internal=True,
)
def mean_by_place(x: Ragged, places: Ragged, *, count: int, depth: int) -> Tensor:
    sizes = shard_sizes(x, places, depth)
    if len(set(sizes)) == 1:
        return x.rows.reshape(count, x.rows.numel() // count).mean(1)
    return torch.stack([rows.mean() for rows in x.rows.split(sizes)])


@operator(
    "Grad, X, Places -> Out",
    infer=lambda grad, x: x,
    lod_from="X",
    no_grad=["X", "Places"],
    internal=True,
)
def mean_by_place_grad(grad: Tensor, x: Ragged, places: Ragged, *, depth: int) -> Tensor:
    shards = x.rows.split(shard_sizes(x, places, depth))
    return torch.cat([(each / rows.numel()).expand_as(rows) for each, rows in zip(grad, shards)])


@mean_by_place.vjp
def _mean_by_place_vjp(grad: Any, x: Any, places: Any, *, depth: int) -> Any:
    return bind(mean_by_place_grad, grad, x, places, depth=depth), None
