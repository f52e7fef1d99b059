"""LoD, "level of detail": the offsets that cut a tensor's rows into nested sequences."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refluid.errors import FeedError
from refluid.ir.caching import cached_property

Indices = NDArray[np.int64]


class Level:
    """One level of offsets, which never changes. What derives from it is computed once.

    The constructor trusts its argument to start at 0 and never fall, and so do the kernels.
    Offsets from a user or a file come in through `LoD.from_offsets` or `LoD.from_lengths`.
    """

    def __init__(self, offsets: ArrayLike) -> None:
        self.offsets: Indices = np.ascontiguousarray(offsets, dtype=np.int64)
        self.count = len(self.offsets) - 1
        self.total: int = self.offsets.item(-1)

    @classmethod
    def from_lengths(cls, lengths: ArrayLike) -> "Level":
        lengths = np.asarray(lengths, dtype=np.int64)
        offsets = np.zeros(len(lengths) + 1, dtype=np.int64)
        lengths.cumsum(out=offsets[1:])
        return cls(offsets)

    @cached_property
    def lengths(self) -> Indices:
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def address(self) -> int:
        """Where the offsets lie, for native code."""
        return self.offsets.__array_interface__["data"][0]

    def __reduce__(self) -> tuple[type, tuple[Indices]]:
        """A copy must not keep the address."""
        return Level, (self.offsets,)

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max(initial=0))

    @cached_property
    def segment_ids(self) -> Indices:
        """For each item, the sequence that it is in."""
        return np.repeat(np.arange(self.count), self.lengths)

    @cached_property
    def positions(self) -> Indices:
        """For each item, its position in its sequence."""
        return np.arange(self.total) - self.offsets[self.segment_ids]

    @cached_property
    def longest_first(self) -> Indices:
        """The sequences by descending length. Ties keep their order."""
        return (-self.lengths).argsort(kind="stable")

    @cached_property
    def step_sizes(self) -> Indices:
        """For each time step, how many sequences are still running."""
        ending = np.bincount(self.lengths, minlength=1)
        return (self.count - ending.cumsum())[:-1]

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        return isinstance(other, Level) and np.array_equal(self.offsets, other.offsets)

    def __hash__(self) -> int:
        return hash(self.offsets.tobytes())

    def __repr__(self) -> str:
        return f"Level({self.offsets.tolist()})"


class LoD(tuple[Level, ...]):
    """Levels, outermost first. Each counts the next one's sequences, and the last counts rows."""

    __slots__ = ()

    @classmethod
    def from_offsets(cls, levels: Iterable[Iterable[int]]) -> "LoD":
        """Check offsets from outside, and wrap them."""
        lists = _int_lists(levels)
        for offsets in lists:
            if not offsets or offsets[0] != 0:
                raise FeedError(f"LoD offsets must start at 0, but got {_brief(offsets)}")
            if offsets != sorted(offsets):
                start, end = next(pair for pair in pairwise(offsets) if pair[0] > pair[1])
                raise FeedError(
                    f"LoD offsets fall from {start} to {end}: a sequence of length {end - start}"
                )
            if offsets[-1] >= 2**63:
                raise FeedError(f"the LoD offset {offsets[-1]} is too large")
        for outer, inner in pairwise(lists):
            if outer[-1] != len(inner) - 1:
                raise FeedError(
                    f"a LoD level covers {outer[-1]} sequences, "
                    f"but the level inside it has {len(inner) - 1}"
                )
        return cls(map(Level, lists))

    @classmethod
    def from_lengths(cls, levels: Iterable[Iterable[int]]) -> "LoD":
        """Check sequence lengths from outside, and wrap them."""
        return cls.from_offsets([0, *accumulate(lengths)] for lengths in _int_lists(levels))

    @classmethod
    def concat(cls, lods: Iterable["LoD"]) -> "LoD":
        """The sequences of one after another's. All have the same number of levels."""
        lengths = (np.concatenate([level.lengths for level in levels]) for levels in zip(*lods))
        return cls(map(Level.from_lengths, lengths))

    @property
    def innermost(self) -> Level:
        return self[-1]

    @property
    def outer(self) -> "LoD":
        """Every level but the innermost."""
        return LoD(self[:-1])

    def in_rows(self, level: int) -> Level:
        """The sequences of a level, as offsets of rows."""
        offsets = self[level].offsets
        for inner in self[level + 1 :]:
            offsets = inner.offsets[offsets]
        return Level(offsets)

    def narrow(self, start: int, end: int) -> tuple["LoD", slice]:
        """The LoD of a run of outermost sequences, and their rows."""
        levels = []
        for level in self:
            offsets = level.offsets[start : end + 1]
            start, end = offsets.item(0), offsets.item(-1)
            levels.append(Level(offsets - start))
        return LoD(levels), slice(start, end)

    def offsets(self) -> list[list[int]]:
        return [level.offsets.tolist() for level in self]

    def lengths(self) -> list[list[int]]:
        return [level.lengths.tolist() for level in self]

    def check_rows(self, rows: int) -> None:
        if self and self[-1].total != rows:
            raise FeedError(
                f"the sequence lengths {_brief(self[-1].lengths.tolist())} add up to "
                f"{self[-1].total}, but there are {rows} rows"
            )


NO_LOD = LoD()


def _int_lists(levels: Iterable[Iterable[int]]) -> list[list[int]]:
    try:
        return [list(map(int, level)) for level in levels]
    except TypeError:
        raise FeedError("a LoD is a list of lists of integers, such as [[2, 3]]") from None


def _brief(numbers: Sequence[int]) -> str:
    shown = ", ".join(map(str, numbers[:8]))
    return f"[{shown}, ...]" if len(numbers) > 8 else f"[{shown}]"
