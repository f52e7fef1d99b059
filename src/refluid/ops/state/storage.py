"""Operators that the compiler inserts to keep values immutable and of the expected form."""

from typing import Any

import torch
from torch import Tensor

from refluid.core.primitive import Tag, operator
from refluid.core.shapes import like_input, opaque
from refluid.core.sparse import SparseRows
from refluid.core.values import Ragged, TensorArray
from refluid.ir import VarSpec


@operator("X -> Out", infer=like_input, lod_from="X", internal=True, tags={Tag.PER_RUN})
def private_copy(x: Tensor) -> Tensor:
    """A tensor that an in-place operator may overwrite."""
    return x.clone(memory_format=torch.contiguous_format)


@operator("State -> Out", infer=opaque, internal=True, no_grad=True)
def addresses(state: list[Any]) -> frozenset[int]:
    return frozenset(
        tensor.untyped_storage().data_ptr() for tensor in state if isinstance(tensor, Tensor)
    )


@operator("X, Addresses -> Out", infer=like_input, lod_from="X", internal=True)
def unshare(x: Any, updated: frozenset[int]) -> Tensor | SparseRows | TensorArray:
    """`x`, copied if it views a parameter that is about to be updated."""
    if isinstance(x, TensorArray) and x:
        return TensorArray(item and Ragged(unshare(item.rows, updated), item.lod) for item in x)
    if isinstance(x, Tensor) and x.untyped_storage().data_ptr() in updated:
        return x.clone()
    return x


@operator(
    "X, Source -> Out",
    infer=like_input,
    lod_from="Source",
    shape_only=["Source"],
    no_grad=["Source"],
    internal=True,
)
def with_lod_of(x: Tensor, source: Tensor) -> Tensor:
    return x


with_lod_of.vjp(lambda grad: grad)


@operator("X -> Out", infer=like_input, lod_from="X", internal=True)
def to_dense(x: Tensor | SparseRows) -> Tensor:
    return x.dense() if isinstance(x, SparseRows) else x


@operator("-> Out", infer=lambda *, items: items, internal=True)
def empty_array(*, items: VarSpec) -> TensorArray:
    return TensorArray(declared=items)


@operator("Weight -> Out", infer=like_input, internal=True)
def prepack(weight: Tensor) -> Tensor:
    """A promise that the weight stays as it is while the result is in use.

    So a kernel may keep with the result what it works out from the weight.
    """
    return weight
