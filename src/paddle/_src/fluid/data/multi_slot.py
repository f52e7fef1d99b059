"""Writing samples as MultiSlot lines: for each slot, a count and then that many values."""

import sys
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import Any

from paddle._src.reader.batch import batch

Sample = Iterable[tuple[str, Iterable[Any]]]


class DataGenerator:
    """Subclasses define `generate_sample`; `run_from_stdin` then prints a line a sample."""

    # Defaults live on the class because subclasses often skip `super().__init__()`.
    batch_size_ = 32

    def generate_sample(self, line: str | None) -> Callable[[], Iterable[Sample | None]]:
        """Return a reader of the samples in `line`, each `[(slot name, [values]), ...]`."""
        raise NotImplementedError(f"{type(self).__name__} must define generate_sample(line)")

    def generate_batch(self, samples: list[Sample]) -> Callable[[], Iterable[Sample]]:
        """Return a reader of `samples`. Override it to work on a batch at once, as for padding."""
        return lambda: iter(samples)

    def set_batch(self, batch_size: int) -> None:
        """Choose how many samples `generate_batch` receives."""
        self.batch_size_ = batch_size

    def run_from_stdin(self) -> None:
        """Convert each line of standard input."""
        self._run(sys.stdin)

    def run_from_memory(self) -> None:
        """Convert what `generate_sample(None)` gives."""
        self._run([None])

    def _run(self, lines: Iterable[str | None]) -> None:
        def samples() -> Iterator[Sample]:
            for line in lines:
                yield from (found for found in self.generate_sample(line)() if found is not None)

        for group in batch(samples, self.batch_size_)():
            sys.stdout.writelines(map(self._gen_str, self.generate_batch(group)()))

    def _gen_str(self, line: Sample) -> str:
        raise NotImplementedError(
            "Derive from MultiSlotDataGenerator or MultiSlotStringDataGenerator"
        )


class MultiSlotStringDataGenerator(DataGenerator):
    """For slots whose values are already text."""

    def _gen_str(self, line: Sample) -> str:
        return _format(_slots(line))


class MultiSlotDataGenerator(DataGenerator):
    """For slots of numbers. Every sample has the same slots, and none is empty."""

    _slot_names: list[str] | None = None

    def _gen_str(self, line: Sample) -> str:
        slots = _slots(line)
        names = [name for name, _ in slots]
        if self._slot_names is None:
            self._slot_names = names
        elif names != self._slot_names:
            raise ValueError(f"A sample has the slots {names}; the first had {self._slot_names}")
        for name, values in slots:
            if not values:
                raise ValueError(f"Slot {name!r} is empty: pad it")
            for value in values:
                # Naming int and float first spares most values the slow abstract check.
                if not isinstance(value, (int, float, Real)) or isinstance(value, bool):
                    raise ValueError(f"Slot {name!r} holds {value!r}, not an int or a float")
        return _format(slots)


def _slots(sample: Sample) -> list[tuple[str, list[Any]]]:
    slots = []
    try:
        for name, values in sample:
            if isinstance(values, str | bytes):
                raise TypeError(f"the values of {name!r} are one string")
            slots.append((name, list(values)))
    except (TypeError, ValueError) as error:
        raise ValueError(f"A sample must be [(slot name, [values]), ...]: {error}") from error
    return slots


def _format(slots: list[tuple[str, list[Any]]]) -> str:
    return " ".join(str(field) for _, values in slots for field in (len(values), *values)) + "\n"
