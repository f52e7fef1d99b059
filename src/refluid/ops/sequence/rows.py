"""Row indices that follow from a LoD, and the checks that the sequence operators share."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from refluid.core.transfers import to_device, to_host
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet
from refluid.ir import Level, LoD
from refluid.ir.lod import Indices

_MAX_PADDING_RATIO = 4


def take(rows: Tensor, indices: Indices) -> Tensor:
    return rows.index_select(0, to_device(indices, rows.device))


def range_indices(starts: Indices, level: Level) -> Indices:
    """For each sequence of `level`, consecutive row indices from its own start."""
    return starts[level.segment_ids] + level.positions


def with_innermost_level(rows: Tensor, lod: LoD, innermost: Level) -> Ragged:
    """New rows for the same sequences: the outer levels stay."""
    return Ragged(rows, LoD((*lod[:-1], innermost)))


def outer_sequences(x: Ragged) -> Ragged:
    """The same rows with only the outermost level of LoD."""
    innermost = x.sequences
    return Ragged(x.rows, LoD([x.lod.in_rows(0) if x.lod.outer else innermost]))


def filter_rows(x: Ragged, keep: Tensor) -> Ragged:
    """The rows whose flag in `keep` is set, each in its own sequence."""
    indices = np.flatnonzero(keep.cpu().numpy())
    return with_innermost_level(
        take(x.rows, indices), x.lod, Level(indices.searchsorted(x.sequences.offsets))
    )


def padded_indices(level: Level, steps: int) -> Indices:
    """Where each row lies in a padded batch whose first two axes are flattened."""
    return level.segment_ids * steps + level.positions


def padded(rows: Tensor, level: Level, steps: int, pad_value: Tensor) -> Tensor:
    """[sequences, steps, ...], with `pad_value` after the end of each sequence."""
    positions = to_device(padded_indices(level, steps), rows.device)
    blank = pad_value.expand(level.count * steps, *rows.shape[1:])
    return blank.index_copy(0, positions, rows).view(level.count, steps, *rows.shape[1:])


def unpadded(x: Tensor, lengths: Tensor, slot: str) -> Ragged:
    """The first `lengths[i]` steps of each `x[i]`. `slot` names the lengths in an error."""
    if x.ndim < 2:
        raise EnforceNotMet("a padded batch has an axis of sequences and an axis of steps")
    count, steps = x.shape[:2]
    level = Level.from_lengths(per_sequence_ints(slot, lengths, count, limit=steps))
    return Ragged(take(x.flatten(0, 1), padded_indices(level, steps)), LoD([level]))


def per_sequence_ints(slot: str, values: Tensor, count: int, limit: int) -> Indices:
    """An integer in [0, limit] for each of `count` sequences, on the host."""
    if values.is_floating_point() or values.numel() != count:
        raise EnforceNotMet(f"{slot} must hold one integer for each of the {count} sequences")
    indices = to_host(values).numpy().reshape(-1).astype(np.int64)
    if (wrong := (indices < 0) | (indices > limit)).any():
        raise EnforceNotMet(f"{slot} holds {indices[wrong][0]}, which is outside [0, {limit}]")
    return indices


def require_same_count(first: str, count: int, second: str, other: int) -> None:
    if count != other:
        raise EnforceNotMet(f"there are {count} {first} but {other} {second}")


def require_one_column(slot: str, rows: Tensor) -> None:
    if rows.numel() != rows.shape[0]:
        raise EnforceNotMet(f"{slot} must have one value in each row, not {list(rows.shape[1:])}")


def without_placeholder(x: Ragged) -> Ragged:
    """Drop the one row that `ctc_align` gives when every sequence comes out empty."""
    if x.lod and not x.lod.innermost.total and x.rows.shape == (1, 1):
        return Ragged(x.rows[:0], x.lod)
    return x


def length_buckets(first: Level, second: Level) -> list[Indices]:
    """Groups of sequence indices, in each of which both levels pad to their longest cheaply."""
    everything = np.arange(first.count)
    return [
        bucket
        for group in _buckets(everything, first.lengths)
        for bucket in _buckets(group, second.lengths)
    ]


def _buckets(indices: Indices, lengths: Indices) -> Iterator[Indices]:
    indices = indices[np.argsort(-lengths[indices], kind="stable")]
    while len(indices):
        sizes = lengths[indices]
        padded_sizes = sizes[0] * np.arange(1, len(sizes) + 1)
        count = np.count_nonzero(padded_sizes <= _MAX_PADDING_RATIO * sizes.cumsum())
        yield np.sort(indices[:count])
        indices = indices[count:]


def select_sequences(x: Ragged, indices: Indices) -> Ragged:
    """The sequences with these ascending indices."""
    if len(indices) == x.sequences.count:
        return x
    level = Level.from_lengths(x.sequences.lengths[indices])
    return Ragged(take(x.rows, range_indices(x.sequences.offsets[indices], level)), LoD([level]))
