"""The places' shards of a value that was computed for all of them at once.

`Places` has a row for each sample, and a sequence for each place. A value with a LoD has an
outermost sequence for each sample, and any other has the same number of rows for each.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from refluid.core.interpreter import bind
from refluid.core.primitive import operator
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.state.storage import with_lod_of
from refluid.ops.tensor.joining import concat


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
    return with_shard_lods(x.rows.split(shard_sizes(x, places, depth)), x, places)


def with_shard_lods(shards: Sequence[Any], x: Ragged, places: Ragged) -> list[Ragged]:
    spans = pairwise(places.lod[0].offsets.tolist())
    return [Ragged(rows, x.lod and x.lod.narrow(*span)[0]) for rows, span in zip(shards, spans)]


def _joined_shape(shards: list[VarSpec]) -> VarSpec:
    return _shards_shape(shards[0], count=1)[0]


@operator("X, Places -> Out", infer=_joined_shape, no_grad=["Places"], internal=True)
def join_by_place(shards: list[Ragged], places: Ragged, *, count: int, depth: int) -> Ragged:
    """Unlike any `concat`, it knows where to cut its gradient."""
    return concat(shards, None)


@split_by_place.vjp
def _split_by_place_vjp(grad: Any, places: Any, *, count: int, depth: int) -> Any:
    return bind(join_by_place, grad, places, count=count, depth=depth), None


@join_by_place.vjp
def _join_by_place_vjp(grad: Any, places: Any, out: Any, *, count: int, depth: int) -> Any:
    return bind(
        split_by_place, bind(with_lod_of, grad, out), places, count=count, depth=depth
    ), None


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
