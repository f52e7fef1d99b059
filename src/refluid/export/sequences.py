"""A level of LoD inside an ONNX graph, and the ways between rows and padded batches."""

from collections.abc import Callable, Sequence
from functools import cached_property

from refluid.export.symbols import Symbol


class Sequences:
    """The counterpart of `ir.Level`. What derives from the lengths is written once."""

    def __init__(self, lengths: Symbol) -> None:
        self.lengths = lengths
        self.builder = lengths.builder

    @cached_property
    def count(self) -> Symbol:
        return self.lengths.sizes()

    @cached_property
    def ends(self) -> Symbol:
        return self.lengths.op("CumSum", 0)

    @cached_property
    def starts(self) -> Symbol:
        return self.ends - self.lengths

    @cached_property
    def longest(self) -> Symbol:
        return self.builder.integers(self.lengths, 0).reduce("Max", 0, keep=True)

    @cached_property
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

    @cached_property
    def remaining(self) -> Symbol:
        """For each item, how many follow it in its sequence."""
        return self.lengths.take(self.segment_ids) - self.positions - 1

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


def with_filler(rows: Symbol, filler: Symbol | float) -> Symbol:
    """The rows and one more, for the index -1 to pick."""
    if not isinstance(filler, Symbol):
        filler = rows.builder.constant(filler, rows.dtype)
    return rows.op("Concat", filler.op("Expand", [1, rows.sizes(1)]), axis=0)
