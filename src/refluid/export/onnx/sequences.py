"""A level of LoD inside an ONNX graph, and the ways between rows and padded batches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from refluid.errors import Unsupported
from refluid.export.onnx.symbols import Builder, OnnxValue
from refluid.ir.caching import cached_property

Result = TypeVar("Result")


def _derived(compute: Callable[["OnnxLevel"], Result]) -> cached_property[Result]:
    """A property that is written once, beside the lengths, even if a loop's body asks first."""

    def beside_lengths(level: "OnnxLevel") -> Result:
        with level.builder.writing_to(level.region):
            return compute(level)

    return cached_property(beside_lengths)


class OnnxLevel:
    """The counterpart of `ir.Level`."""

    def __init__(self, lengths: OnnxValue) -> None:
        self._lengths = lengths
        self.builder, self.region = lengths.builder, lengths.builder.nodes

    @property
    def lengths(self) -> OnnxValue:
        return self._lengths

    @_derived
    def count(self) -> OnnxValue:
        return self.lengths.sizes()

    @_derived
    def ends(self) -> OnnxValue:
        return self.lengths.op("CumSum", 0)

    @_derived
    def starts(self) -> OnnxValue:
        return self.ends - self.lengths

    @_derived
    def longest(self) -> OnnxValue:
        return self.builder.integers(self.lengths, 0).reduce("Max", 0, keep=True)

    @_derived
    def _items(self) -> list[OnnxValue]:
        valid = self.longest.arange() < self.lengths.unsqueeze(1)
        positions = valid.op("NonZero")
        return [positions.take(self.builder.constant(row, "int64")) for row in (0, 1)]

    @property
    def segment_ids(self) -> OnnxValue:
        """For each item, the sequence that it is in."""
        return self._items[0]

    @property
    def positions(self) -> OnnxValue:
        """For each item, its position in its sequence."""
        return self._items[1]

    @_derived
    def remaining(self) -> OnnxValue:
        """For each item, how many follow it in its sequence."""
        return self.lengths.take(self.segment_ids) - self.positions - 1

    @_derived
    def longest_first(self) -> OnnxValue:
        """The sequences by falling length. Ties keep their order."""
        return self.builder.node("TopK", [self.lengths, self.count], ["int64"] * 2)[1]

    @_derived
    def ranks(self) -> OnnxValue:
        """The inverse of `longest_first`."""
        return self.lengths.op("ScatterElements", self.longest_first, self.count.arange())

    @_derived
    def steps(self) -> "OnnxLevel":
        """The time steps, at least one, each as long as the number of sequences still running."""
        running = self.longest.op("Max", 1).arange().unsqueeze(1) < self.lengths
        return OnnxLevel(running.cast("int64").reduce("Sum", 1))

    def sums(self, counts: OnnxValue) -> OnnxValue:
        """For each sequence, the sum of its items' whole numbers."""
        totals = self.builder.integers(0, counts).op("CumSum", 0)
        return totals.take(self.ends) - totals.take(self.starts)

    def padded(
        self,
        rows: OnnxValue,
        pad_value: OnnxValue | float = 0,
        steps: OnnxValue | None = None,
        reverse: bool = False,
    ) -> OnnxValue:
        """Rows as [steps, sequences, ...]. Unless `steps` is given, there is at least one step."""
        positions = (steps or self.longest.op("Max", 1)).arange().unsqueeze(1)
        indices = self.ends - 1 - positions if reverse else self.starts + positions
        return append_pad_row(rows, pad_value).take(indices.where(positions < self.lengths, -1))

    def unpadded(self, padded: OnnxValue, reverse: bool = False) -> OnnxValue:
        """The rows in a batch of [steps, sequences, ...]."""
        positions = self.remaining if reverse else self.positions
        return padded.reshape(-1, padded.sizes(2)).take(positions * self.count + self.segment_ids)

    def scan(
        self,
        step: Callable[..., list[OnnxValue]],
        rows: OnnxValue,
        states: Sequence[OnnxValue],
        reverse: bool = False,
    ) -> list[OnnxValue]:
        """Each row's states, where `step(rows, *states)` advances every sequence by one row."""
        stacked = self.builder.scan(step, self.padded(rows, reverse=reverse), states)
        return [self.unpadded(each, reverse) for each in stacked]


class UnknownLevel(OnnxLevel):
    """A level that went through an array or a branch. It does no harm until it is needed."""

    def __init__(self, builder: Builder) -> None:
        self.builder, self.region = builder, builder.nodes

    @property
    def lengths(self) -> OnnxValue:
        raise Unsupported("on a LoD that an array or a branch carried")


def index_select(x: OnnxValue, items: OnnxValue) -> OnnxValue:
    """The outermost sequences, or the rows, at these positions."""
    levels = []
    for level in x.lod:
        levels.append(chosen := OnnxLevel(level.lengths.take(items)))
        items = level.starts.take(items).take(chosen.segment_ids) + chosen.positions
    return replace(x.take(items), lod=tuple(levels))


def append_pad_row(rows: OnnxValue, pad_value: OnnxValue | float) -> OnnxValue:
    """The rows and one more, for the index -1 to pick."""
    if not isinstance(pad_value, OnnxValue):
        pad_value = rows.builder.constant(pad_value, rows.dtype)
    return rows.op("Concat", pad_value.op("Expand", [1, rows.sizes(1)]), axis=0)
