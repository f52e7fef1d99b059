"""Sends each row, or each sequence, down one of two branches, and merges the results."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet, require
from refluid.ir import LoD, VarSpec
from refluid.ops.control_flow.selection import (
    concat_batches,
    drop_outer_levels,
    index_select,
    item_count,
)


def _flags(mask: Tensor) -> NDArray[np.bool_]:
    require_shape("Mask", mask.shape, (-1, 1))
    return mask.numpy(force=True).ravel().astype(bool)


def _split_lod_tensor_shape(x: VarSpec, mask: VarSpec) -> tuple[VarSpec, VarSpec]:
    if mask.shape:
        require_shape("Mask", mask.shape, (-1, 1))
    # Scripts go on to use the batch size that X declares, as the original lets them.
    half = VarSpec(x.shape, x.dtype)
    return half, half


@operator("X, Mask -> OutTrue, OutFalse", infer=_split_lod_tensor_shape, no_grad=["Mask"])
def split_lod_tensor(x: Ragged, mask: Tensor, *, level: int = 0) -> tuple[Ragged, Ragged]:
    """Split the sequences of a level, or the rows, by a flag for each."""
    require(level >= 0, "level cannot be negative")
    flags, items = _flags(mask), drop_outer_levels(x, level)
    if len(flags) > item_count(items):
        raise EnforceNotMet(f"Mask has {len(flags)} rows, but X has {item_count(items)} items")
    return index_select(items, np.flatnonzero(flags)), index_select(items, np.flatnonzero(~flags))


def _merge_lod_tensor_shape(x: VarSpec, mask: VarSpec, in_true: VarSpec) -> VarSpec:
    return _split_lod_tensor_shape(in_true, mask)[0]


@operator("X, Mask, InTrue, InFalse -> Out", infer=_merge_lod_tensor_shape, no_grad=["X", "Mask"])
def merge_lod_tensor(
    x: Ragged, mask: Tensor, in_true: Ragged, in_false: Ragged, *, level: int = 0
) -> Ragged:
    """The inverse of split_lod_tensor. X gives only the levels of LoD outside `level`."""
    if not 0 <= level <= len(x.lod):
        raise EnforceNotMet(f"level is {level}, but X's LoD has {len(x.lod)} levels")
    flags = _flags(mask)
    order = np.empty(len(flags), dtype=np.int64)
    parts: list[Ragged] = []
    for slot, part, taken in (("InTrue", in_true, flags), ("InFalse", in_false, ~flags)):
        if wanted := int(taken.sum()):
            count = 0 if part.rows is None else item_count(part)
            if count < wanted:
                raise EnforceNotMet(f"Mask takes {wanted} items from {slot}, which has {count}")
            order[taken] = np.arange(wanted) + sum(map(item_count, parts))
            parts.append(part)
    parts = parts or [part for part in (in_true, in_false) if part.rows is not None][:1]
    require(parts, "neither branch ran")
    rows, inner = index_select(concat_batches(parts), order)
    return Ragged(rows, LoD((*x.lod[:level], *inner)))
