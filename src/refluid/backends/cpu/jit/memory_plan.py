"""Places the blocks of a recording in its arena."""

from bisect import bisect_left, insort
from collections.abc import Iterable

# Smaller places are reused whole, which keeps each thread's part of one in that thread's cache.
_LARGE = 2**17


class _FreePlaces:
    """Large ones are cut to size, and joined again with their neighbors."""

    def __init__(self) -> None:
        self.end = 0
        self._by_size: list[tuple[int, int]] = []
        # The other end of each large place.
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def add(self, size: int, start: int) -> None:
        if size >= _LARGE:
            if start + size in self._ends:
                size += self._remove_large(start + size)
            if start in self._starts:
                start = self._starts[start]
                size += self._remove_large(start)
            self._ends[start], self._starts[start + size] = start + size, start
        insort(self._by_size, (size, start))

    def take(self, size: int) -> tuple[int, int]:
        """The size and start of the smallest place that holds so much."""
        index = bisect_left(self._by_size, (size, 0))
        if index < len(self._by_size) and self._by_size[index][0] < _LARGE:
            return self._by_size.pop(index)
        if size >= _LARGE and index < len(self._by_size):
            room, start = self._by_size[index]
            self._remove_large(start)
            if room - size < _LARGE:
                return room, start
            self.add(room - size, start + size)
            return size, start
        start = self.end
        if size >= _LARGE and start in self._starts:
            self._remove_large(start := self._starts[start])
        self.end = start + size
        return size, start

    def _remove_large(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end], self._by_size[bisect_left(self._by_size, (end - start, start))]
        return end - start


def plan_memory(blocks: Iterable[tuple[int, tuple[int, int]]]) -> tuple[list[int], int]:
    """Each block's offset, and the arena's size.

    A block has a size, and the numbers of launches before it and before it is free.
    """
    free, offsets = _FreePlaces(), []
    busy: list[tuple[int, int, int]] = []
    for size, (first, last) in blocks:
        while busy and -busy[-1][0] <= first:
            free.add(*busy.pop()[1:])
        room, offset = free.take(size)
        insort(busy, (-last, room, offset))
        offsets.append(offset)
    return offsets, free.end
