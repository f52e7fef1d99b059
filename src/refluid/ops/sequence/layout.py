"""Operators that regroup, repeat, reorder or drop the rows of sequences."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refluid.core.dtypes import ints, numbers
from refluid.core.interpreter import bind
from refluid.core.primitive import operator
from refluid.core.shapes import like_input, require_shape, sizes_fit, total
from refluid.core.transfers import to_device, to_host
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet, require
from refluid.ir import Level, LoD, VarSpec
from refluid.ir.lod import Indices
from refluid.ops.sequence.rows import (
    filter_rows,
    per_sequence_ints,
    range_indices,
    require_one_column,
    require_same_count,
    take,
    with_innermost_level,
    without_placeholder,
)
from refluid.ops.sequence.segments import flat_rows, segment_repeat, segment_sum
from refluid.ops.state.storage import with_lod_of


def _lod_reset_shape(
    x: VarSpec, y: VarSpec | None, *, target_lod: Sequence[int], append: bool
) -> VarSpec:
    numbers(x)
    if y:
        return replace(x, lod_level=max(y.lod_level, 1))
    require(target_lod, "it needs Y or target_lod")
    return replace(x, lod_level=x.lod_level + 1 if append else 1)


@operator("X, Y -> Out", infer=_lod_reset_shape, no_grad=["Y"])
def lod_reset(
    x: Ragged, y: Ragged | None, *, target_lod: Sequence[int] = (), append: bool = False
) -> Ragged:
    """Give the rows Y's LoD, or else the offsets in Y or `target_lod`, which `append` nests."""
    if y and y.lod:
        lod = y.lod
    else:
        offsets = to_host(y.rows).reshape(-1).tolist() if y else target_lod
        lod = LoD.from_offsets([*(x.lod.offsets() if append else ()), offsets])
    lod.check_rows(x.rows.shape[0])
    return Ragged(x.rows, lod)


def _sequence_expand_shape(x: VarSpec) -> VarSpec:
    return x.with_shape(-1, *x.shape[1:]) if numbers(x).rank else x


@operator("X, Y -> Out", infer=_sequence_expand_shape, no_grad=["Y"])
def sequence_expand(x: Ragged, y: Ragged, *, ref_level: int = -1) -> Ragged:
    """Repeat each sequence of X, or each row if it has no LoD, by a length at a level of Y."""
    if not (y.lod and -1 <= ref_level < len(y.lod)):
        raise EnforceNotMet(f"ref_level is {ref_level}, but Y has {len(y.lod)} levels of LoD")
    repeats = y.lod[ref_level]
    if not x.lod:
        require_same_count("rows in X", x.rows.shape[0], "sequences in Y", repeats.count)
        return Ragged(segment_repeat(x.rows, level=repeats))
    require(len(x.lod) == 1, "X must have at most one level of LoD")
    require_same_count("sequences in X", x.sequences.count, "in Y", repeats.count)
    indices, copies = _repeated_sequences(x.sequences, repeats)
    return Ragged(take(x.rows, indices), LoD([copies]))


def _repeated_sequences(level: Level, repeats: Level) -> tuple[Indices, Level]:
    sources = repeats.segment_ids
    copies = Level.from_lengths(level.lengths[sources])
    return range_indices(level.offsets[sources], copies), copies


@operator("X, Y -> Out", infer=_sequence_expand_shape, lod_from="Y", no_grad=["Y"])
def sequence_expand_as(x: Tensor, y: Ragged) -> Tensor:
    """Repeat each row of X to the length of its sequence in Y."""
    level = y.sequences
    require_same_count("rows in X", x.shape[0], "sequences in Y", level.count)
    return segment_repeat(x, level=level)


@operator("Grad, X, Y -> Out", infer=lambda grad, x: x, lod_from="X", no_grad=True, internal=True)
def sequence_expand_backward(
    grad: Tensor, x: Ragged, y: Ragged, *, ref_level: int | None
) -> Tensor:
    """Without a `ref_level`, it is that of `sequence_expand_as`, which ignores the LoD of X."""
    repeats = y.lod[-1 if ref_level is None else ref_level]
    if ref_level is None or not x.lod:
        return segment_sum(flat_rows(grad, repeats), level=repeats).view(x.rows.shape)
    indices, _ = _repeated_sequences(x.sequences, repeats)
    return grad.new_zeros(x.rows.shape).index_add_(0, to_device(indices, grad.device), grad)


@sequence_expand.vjp
def _sequence_expand_vjp(grad: Any, x: Any, y: Any, *, ref_level: int) -> Any:
    return bind(sequence_expand_backward, grad, x, y, ref_level=ref_level), None


@sequence_expand_as.vjp
def _sequence_expand_as_vjp(grad: Any, x: Any, y: Any) -> Any:
    return bind(sequence_expand_backward, grad, x, y, ref_level=None), None


def _sequence_concat_shape(parts: list[VarSpec]) -> VarSpec:
    first = parts[0]
    for part in parts:
        require_shape("each X", numbers(part).shape, (-1, *first.shape[1:]))
    return first.with_shape(total(part.shape[0] for part in parts), *first.shape[1:])


@operator("X -> Out", infer=_sequence_concat_shape, refuses={"axis": 0, "level": 0})
def sequence_concat(parts: list[Ragged]) -> Ragged:
    """Join the inputs' first sequences end to end, then their second ones, and so on."""
    levels = [part.sequences for part in parts]
    for level in levels:
        require_same_count("sequences in one input", levels[0].count, "in another", level.count)
    order = np.concatenate([level.segment_ids for level in levels]).argsort(kind="stable")
    joined = Level(np.sum([level.offsets for level in levels], axis=0))
    return with_innermost_level(
        take(torch.cat([part.rows for part in parts]), order), parts[0].lod, joined
    )


@operator(
    "Grad, X -> Out", infer=lambda grad, parts: parts, lod_from="X", no_grad=True, internal=True
)
def sequence_concat_backward(grad: Tensor, parts: list[Ragged]) -> list[Tensor]:
    levels = [part.sequences for part in parts]
    starts, grads = np.sum([level.offsets[:-1] for level in levels], axis=0), []
    for level in levels:
        grads.append(take(grad, range_indices(starts, level)))
        starts = starts + level.lengths
    return grads


sequence_concat.vjp(lambda grad, parts: (bind(sequence_concat_backward, grad, parts),))


@operator("X -> Y", infer=like_input, lod_from="X")
def sequence_reverse(x: Ragged) -> Tensor:
    """Turn each sequence back to front."""
    level = x.sequences
    return take(x.rows, level.offsets[1:][level.segment_ids] - 1 - level.positions)


sequence_reverse.vjp(lambda grad, x: bind(sequence_reverse, bind(with_lod_of, grad, x)))


def _sequence_slice_shape(x: VarSpec, offset: VarSpec, length: VarSpec) -> VarSpec:
    rows = ints(offset).shape[0], ints(length).shape[0]
    require(sizes_fit(*rows), "Offset and Length must both have a row for each sequence")
    # The original declares no level here, though the result has one.
    return replace(numbers(x), lod_level=0)


@operator("X, Offset, Length -> Out", infer=_sequence_slice_shape, no_grad=["Offset", "Length"])
def sequence_slice(x: Ragged, offset: Tensor, length: Tensor) -> Ragged:
    """From each sequence, Length rows that start at Offset."""
    level = x.sequences
    starts = per_sequence_ints("Offset", offset, level.count, level.longest)
    kept = Level.from_lengths(per_sequence_ints("Length", length, level.count, level.longest))
    if (too_long := starts + kept.lengths > level.lengths).any():
        first = too_long.argmax()
        raise EnforceNotMet(
            f"sequence {first} has {level.lengths[first]} rows, "
            f"too few for {kept.lengths[first]} from offset {starts[first]}"
        )
    return with_innermost_level(
        take(x.rows, range_indices(level.offsets[:-1] + starts, kept)), x.lod, kept
    )


def _sequence_reshape_shape(x: VarSpec, *, new_dim: int) -> VarSpec:
    require(x.rank == 2, "X must be a matrix")
    require(new_dim > 0, f"new_dim must be positive, not {new_dim}")
    return replace(numbers(x), shape=(-1, new_dim), lod_level=max(x.lod_level, 1))


@operator("X -> Out", infer=_sequence_reshape_shape)
def sequence_reshape(x: Ragged, *, new_dim: int) -> Ragged:
    """Cut the values of each sequence into rows of `new_dim`."""
    sizes = x.sequences.lengths * x.rows.shape[1:].numel()
    if (left_over := sizes % new_dim != 0).any():
        first = left_over.argmax()
        raise EnforceNotMet(
            f"the {sizes[first]} values of sequence {first} do not fill rows of {new_dim}"
        )
    level = Level.from_lengths(sizes // new_dim)
    return with_innermost_level(x.rows.reshape(level.total, new_dim), x.lod, level)


@operator("X -> Out", infer=ints, no_grad=True)
def sequence_erase(x: Ragged, *, tokens: Sequence[int]) -> Ragged:
    """Drop the given tokens from each sequence."""
    x = without_placeholder(x)
    require_one_column("X", x.rows)
    return filter_rows(x, ~torch.isin(x.rows, x.rows.new_tensor(tokens)))
