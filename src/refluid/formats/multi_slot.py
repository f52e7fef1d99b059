"""MultiSlot text: a sample a line, and for each slot a count followed by that many numbers."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import IO, NamedTuple

import numpy as np

from refluid.errors import FormatError
from refluid.formats import limits
from refluid.ir import Level, VarType
from refluid.ir.lod import Indices

_CHUNK_CHARACTERS = 1 << 18


class SlotSpec(NamedTuple):
    name: str
    dtype: VarType  # FP32, INT64, or RAW for words, which are read as 64-bit digests
    # The numbers in one row of a dense slot. A sample must fill whole rows.
    width: int = 1


class Column(NamedTuple):
    """One slot's numbers, and which of them belong to each sample."""

    values: np.ndarray
    samples: Level

    @classmethod
    def gathered(cls, values: np.ndarray, starts: Indices, lengths: Indices) -> "Column":
        """The runs of `values` that have these starts and lengths."""
        samples = Level.from_lengths(lengths)
        shifts = np.repeat(starts - samples.offsets[:-1], lengths)
        return cls(values[shifts + np.arange(samples.total)], samples)

    @classmethod
    def joined(cls, parts: Sequence["Column"]) -> "Column":
        lengths = np.concatenate([part.samples.lengths for part in parts])
        return cls(np.concatenate([part.values for part in parts]), Level.from_lengths(lengths))

    def reordered(self, order: Indices) -> "Column":
        return self.gathered(self.values, self.samples.offsets[order], self.samples.lengths[order])

    def between(self, start: int, end: int) -> "Column":
        offsets = self.samples.offsets[start : end + 1]
        return Column(self.values[offsets[0] : offsets[-1]], Level(offsets - offsets[0]))


def read_columns(file: IO[bytes], source: str, slots: Sequence[SlotSpec]) -> Iterator[list[Column]]:
    """The samples, some thousands at a time. Whatever follows a line's last slot is ignored."""
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
    first_line, limit = 1, limits.MAX_MULTI_SLOT_LINE
    while chunk := text.read(_CHUNK_CHARACTERS):
        lines = (chunk + text.readline(limit + 1)).removesuffix("\n").split("\n")
        if len(lines[-1]) > limit:
            line = first_line + len(lines) - 1
            raise FormatError(f"{source}, line {line}: it has more than {limit:,} characters")
        try:
            columns = _columns(lines, slots)
        except ValueError:
            raise _first_error(lines, first_line, source, slots) from None
        yield columns
        first_line += len(lines)


def _columns(lines: list[str], slots: Sequence[SlotSpec]) -> list[Column]:
    """Walks all the lines at once, a slot at a time."""
    rows = list(filter(None, map(str.split, lines)))
    bounds = Level.from_lengths(list(map(len, rows))).offsets
    words = np.fromiter(chain.from_iterable(rows), object, bounds[-1])
    cursors, ends = bounds[:-1], bounds[1:]
    columns = []
    for slot in slots:
        try:
            if (cursors == ends).any():
                raise ValueError("is missing")
            counts = _integers(words[cursors])
            cursors = cursors + 1
            if (wrong := (counts < 1) | (counts > ends - cursors)).any():
                count, left = counts[wrong][0], (ends - cursors)[wrong][0]
                problem = (
                    "needs at least one number" if count < 1 else f"only {left} numbers follow"
                )
                raise ValueError(f"has the count {count}, but {problem}")
            if (wrong := counts % slot.width != 0).any():
                raise ValueError(f"has the count {counts[wrong][0]}, but rows of {slot.width}")
            own, samples = Column.gathered(words, cursors, counts)
            parse = {VarType.FP32: _floats, VarType.RAW: _digests}.get(slot.dtype, _integers)
            columns.append(Column(parse(own), samples))
        except ValueError as error:
            raise ValueError(f"the slot {slot.name!r} {error}") from None
        cursors = cursors + counts
    return columns


def _integers(words: np.ndarray) -> Indices:
    try:
        return words.astype(np.int64)
    except (OverflowError, ValueError):
        return np.array([_integer(word) for word in words], np.int64)


def _integer(word: str) -> int:
    """Hashed ids use all 64 bits, and are fed as the int64 with the same bits."""
    try:
        number = int(word)
    except ValueError:
        raise ValueError(f"has {word[:40]!r} in place of an integer") from None
    if not -(2**63) <= number < 2**64:
        raise ValueError(f"has {word[:40]!r}, which does not fit in 64 bits")
    return number - 2**64 if number >= 2**63 else number


def _digests(words: np.ndarray) -> Indices:
    digests = (hashlib.blake2b(word.encode(), digest_size=8).digest() for word in words)
    return np.frombuffer(b"".join(digests), "<i8").copy()


def _floats(words: np.ndarray) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            return words.astype(np.float64).astype(np.float32)
    except ValueError as error:
        raise ValueError(f"needs numbers: {error!s:.80}") from None


def _first_error(
    lines: list[str], number: int, source: str, slots: Sequence[SlotSpec]
) -> FormatError:
    """Halves the lines until only the first bad one is left."""
    reason = None
    while lines:
        half = (len(lines) + 1) // 2
        try:
            _columns(lines[:half], slots)
        except ValueError as error:
            if half == 1:
                reason = error
                break
            lines = lines[:half]
        else:
            lines, number = lines[half:], number + half
    hint = " (the text must be UTF-8, and not compressed)" if "\ufffd" in lines[0] else ""
    return FormatError(f"{source}, line {number}: {reason}{hint}")
