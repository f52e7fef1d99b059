"""A level of LoD inside an ONNX graph, and the ways between rows and padded batches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from refluid.errors import Unsupported
from refluid.export.onnx.symbols import Builder, Symbol

Result = TypeVar("Result")


def _derived(compute: Callable[["Sequences"], Result]) -> cached_property[Result]:
    """A property that is written once, beside the lengths, even if a loop's body asks first."""

    def beside_lengths(level: "Sequences") -> Result:
        with level.builder.writing_to(level.region):
            return compute(level)

    return cached_property(beside_lengths)


class Sequences:
    """The counterpart of `ir.Level`."""

    def __init__(self, lengths: Symbol) -> None:
        self._lengths = lengths
        self.builder, self.region = lengths.builder, lengths.builder.nodes

    @property
    def lengths(self) -> Symbol:
        return self._lengths

    @_derived
    def count(self) -> Symbol:
        return self.lengths.sizes()

    @_derived
    def ends(self) -> Symbol:
        return self.lengths.op("CumSum", 0)

    @_derived
    def starts(self) -> Symbol:
        return self.ends - self.lengths

    @_derived
    def longest(self) -> Symbol:
        return self.builder.integers(self.lengths, 0).reduce("Max", 0, keep=True)

    @_derived
    def _items(self) -> list[Symbol]:
        real = self.longest.counting() < self.lengths.unsqueeze(1)
        places = real.op("NonZero")
        return [places.take(self.builder.constant(row, "int64")) for row in (0, 1)]

    @property
    def segment_ids(self) -> Symbol:
        """For each item, the sequence that it is in."""
        return self._items[0]

    @property
    def positions(self) -> Symbol:
        """For each item, its place in its sequence."""
        return self._items[1]

    @_derived
    def remaining(self) -> Symbol:
        """For each item, how many follow it in its sequence."""
        return self.lengths.take(self.segment_ids) - self.positions - 1

    @_derived
    def longest_first(self) -> Symbol:
        """The sequences by falling length. Ties keep their order."""
        return self.builder.node("TopK", [self.lengths, self.count], ["int64"] * 2)[1]

    @_derived
    def ranks(self) -> Symbol:
        """The inverse of `longest_first`."""
        return self.lengths.op("ScatterElements", self.longest_first, self.count.counting())

    @_derived
    def steps(self) -> "Sequences":
        """The time steps, at least one, each as long as the number of sequences still running."""
        running = self.longest.op("Max", 1).counting().unsqueeze(1) < self.lengths
        return Sequences(running.cast("int64").reduce("Sum", 1))

    def sums(self, counts: Symbol) -> Symbol:
        """For each sequence, the sum of its items' whole numbers."""
        totals = self.builder.integers(0, counts).op("CumSum", 0)
        return totals.take(self.ends) - totals.take(self.starts)

    def padded(
        self,
        rows: Symbol,
        filler: Symbol | float = 0,
        steps: Symbol | None = None,
        reverse: bool = False,
    ) -> Symbol:
        """Rows as [steps, sequences, ...]. Unless `steps` is given, there is at least one step."""
        places = (steps or self.longest.op("Max", 1)).counting().unsqueeze(1)
        numbers = self.ends - 1 - places if reverse else self.starts + places
        return with_filler(rows, filler).take(numbers.kept_where(places < self.lengths, -1))

    def unpadded(self, padded: Symbol, reverse: bool = False) -> Symbol:
        """The rows in a batch of [steps, sequences, ...]."""
        places = self.remaining if reverse else self.positions
        return padded.reshape(-1, padded.sizes(2)).take(places * self.count + self.segment_ids)

    def scan(
        self,
        step: Callable[..., list[Symbol]],
        rows: Symbol,
        states: Sequence[Symbol],
        reverse: bool = False,
    ) -> list[Symbol]:
        """Each row's states, where `step(rows, *states)` advances every sequence by one row."""
        stacked = self.builder.scan(step, self.padded(rows, reverse=reverse), states)
        return [self.unpadded(each, reverse) for each in stacked]


class LostSequences(Sequences):
    """A level that went through an array or a branch. It does no harm until it is needed."""

    def __init__(self, builder: Builder) -> None:
        self.builder, self.region = builder, builder.nodes

    @property
    def lengths(self) -> Symbol:
        raise Unsupported("on a LoD that an array or a branch carried")


def picked(x: Symbol, items: Symbol) -> Symbol:
    """The outermost sequences, or the rows, at these positions."""
    levels = []
    for level in x.lod:
        levels.append(chosen := Sequences(level.lengths.take(items)))
        items = level.starts.take(items).take(chosen.segment_ids) + chosen.positions
    return replace(x.take(items), lod=tuple(levels))


def with_filler(rows: Symbol, filler: Symbol | float) -> Symbol:
    """The rows and one more, for the index -1 to pick."""
    if not isinstance(filler, Symbol):
        filler = rows.builder.constant(filler, rows.dtype)
    return rows.op("Concat", filler.op("Expand", [1, rows.sizes(1)]), axis=0)
