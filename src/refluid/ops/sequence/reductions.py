"""Operators that combine the rows of each sequence."""

from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from refluid.core.checks import checked_indices
from refluid.core.dtypes import floats, ints, numbers
from refluid.core.interpreter import bind
from refluid.core.primitive import operator
from refluid.core.shapes import product, sizes_fit
from refluid.core.transfers import to_device
from refluid.core.values import Ragged
from refluid.core.vjp import recomputed_gradients
from refluid.errors import require
from refluid.ir import VarSpec, VarType
from refluid.ops.sequence.rows import require_one_column, require_same_count
from refluid.ops.sequence.segments import PoolType, segment_argmax, segment_pool, segment_softmax


def _sequence_pool_shape(x: VarSpec) -> VarSpec:
    return replace(floats(x), lod_level=max(x.lod_level - 1, 0))


@operator("X -> MaxIndex", infer=lambda x: x.with_dtype(VarType.INT32), no_grad=True, internal=True)
def sequence_argmax(x: Ragged) -> Tensor:
    """The output MaxIndex of `sequence_pool`."""
    return segment_argmax(x.rows, level=x.sequences).int()


@operator(
    "X -> Out",
    infer=_sequence_pool_shape,
    scratch=["MaxIndex"],
    on_demand={"MaxIndex": sequence_argmax},
)
def sequence_pool(x: Ragged, *, pooltype: PoolType = "AVERAGE", pad_value: float = 0.0) -> Ragged:
    """Reduce each innermost sequence to one row. An empty sequence gives `pad_value`."""
    rows = segment_pool(x.rows, x.sequences, pooltype, empty=pad_value)
    return Ragged(rows, x.lod.outer)


@operator("Grad, X -> Out", infer=lambda grad, x: x, lod_from="X", no_grad=True, internal=True)
def sequence_pool_backward(grad: Tensor, x: Ragged, *, pooltype: PoolType) -> Tensor:
    pool = partial(segment_pool, level=x.sequences, pooltype=pooltype)
    return recomputed_gradients(pool, [x.rows], grad)[0]


@sequence_pool.vjp
def _sequence_pool_vjp(grad: Any, x: Any, *, pooltype: PoolType) -> Any:
    return bind(sequence_pool_backward, grad, x, pooltype=pooltype)


def _sequence_softmax_shape(x: VarSpec) -> VarSpec:
    require(sizes_fit(product(x.shape[1:]), 1), "X must have one value in each row")
    return floats(x)


@operator("X -> Out", infer=_sequence_softmax_shape, lod_from="X")
def sequence_softmax(x: Ragged) -> Tensor:
    """A softmax over the rows of each sequence, which hold one score each."""
    level = x.sequences
    require_one_column("X", x.rows)
    return segment_softmax(x.rows, level=level)


def _sequence_scatter_shape(x: VarSpec, ids: VarSpec, updates: VarSpec) -> VarSpec:
    require(sizes_fit(ints(ids).shape[0], updates.shape[0]), "each id needs one update")
    return numbers(x)


@operator("X, Ids, Updates -> Out", infer=_sequence_scatter_shape, no_grad=["Ids"])
def sequence_scatter(x: Tensor, ids: Ragged, updates: Tensor) -> Tensor:
    """Add the updates of each sequence to its row of X, at the places that Ids gives."""
    level, width = ids.sequences, product(x.shape[1:])
    require_one_column("Ids", ids.rows)
    require_same_count("rows in X", len(x), "sequences in Ids", level.count)
    require_same_count("ids", level.total, "updates", updates.numel())
    columns = checked_indices("id", ids.rows, width)
    places = to_device(level.segment_ids * width, x.device) + columns.reshape(-1)
    return x.reshape(-1).index_add(0, places, updates.reshape(-1)).view(x.shape)
