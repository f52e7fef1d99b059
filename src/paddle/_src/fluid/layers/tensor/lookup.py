"""Layers that find values and their places, in a tensor or in a row-sparse gradient."""

from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.arguments import INTEGERS, WIDE_NUMBERS, check_kind, checked
from paddle._src.fluid.layers.tensor.slicing import slice
from refluid.ir import VarType

__all__ = [
    "get_tensor_from_selected_rows",
    "index_sample",
    "merge_selected_rows",
    "nonzero",
    "shard_index",
    "unique",
    "unique_with_counts",
]


@checked(x=WIDE_NUMBERS, index=INTEGERS)
def index_sample(x: Variable, index: Variable) -> Variable:
    """`out[i, j] = x[i, index[i, j]]`, for matrices with as many rows."""
    return emit("index_sample", X=x, Index=index)


def nonzero(input: Variable, as_tuple: bool = False) -> Variable | tuple[Variable, ...]:
    """The coordinates of the values that are not zero, as int64 of shape [count, rank].

    Args:
        input: Any tensor.
        as_tuple: Give a column of shape [count, 1] for each axis instead.
    """
    places, rank = emit("where_index", Condition=input), len(input.shape)
    if not as_tuple:
        return places
    return tuple(slice(places, [1], [axis], [axis + 1]) for axis in range(rank))


@checked(x=WIDE_NUMBERS)
def unique(x: Variable, dtype: Any = "int32") -> tuple[Variable, Variable]:
    """The distinct values of a vector as they first appear, and the place among them of each value.

    Args:
        x: The vector.
        dtype: That of the places: int32 or int64.

    >>> y, places = layers.unique(layers.assign(np.int32([5, 2, 5, 7])))
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [5, 2, 7]
    """
    return emit("unique", X=x, dtype=VarType.of(dtype))


@checked(x=WIDE_NUMBERS)
def unique_with_counts(x: Variable, dtype: Any = "int32") -> tuple[Variable, Variable, Variable]:
    """`unique(x, dtype)`, and also how often each distinct value occurs."""
    if len(x.shape) != 1:
        raise ValueError(f"unique_with_counts: x must have one axis, not {len(x.shape)}")
    return emit("unique_with_counts", X=x, dtype=VarType.of(dtype))


@checked(input=("int64",))
def shard_index(
    input: Variable, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Variable:
    """Renumber indices for one of `nshards` shards, each of `ceil(index_num / nshards)` indices.

    Args:
        input: Indices below `index_num`, with a last axis of size 1.
        shard_id: The shard's number, from 0.
        ignore_value: What the indices of other shards become.
    """
    if not 0 <= shard_id < nshards:
        raise ValueError(f"shard_index: shard_id {shard_id} is outside [0, {nshards})")
    shards = {"index_num": index_num, "nshards": nshards, "shard_id": shard_id}
    return emit("shard_index", X=input, ignore_value=ignore_value, **shards)


def merge_selected_rows(x: Variable, name: str | None = None) -> Variable:
    """`x`, a SELECTED_ROWS, with the rows of each id summed into one."""
    return emit("merge_selected_rows", name, X=x)


def get_tensor_from_selected_rows(x: Variable, name: str | None = None) -> Variable:
    """The rows that `x`, a SELECTED_ROWS, holds, without their ids."""
    check_kind("get_tensor_from_selected_rows", "x", x, VarType.SELECTED_ROWS)
    return emit("get_tensor_from_selected_rows", name, X=x)
