"""Places the boxes of an acyclic graph in rows, so that every arrow points down."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate
from statistics import fmean

import numpy as np

from refluid.errors import require

MAX_PLACES = 50_000
_GAP, _ROW_GAP, _SWEEPS = 18, 30, 6


@dataclass(eq=False)
class Place:
    """A box, or the spot where an arrow crosses a row. `x` is its middle and `y` its top."""

    width: float = 0
    height: float = 0
    sources: list["Place"] = field(default_factory=list)
    row: int = 0
    x: float = 0
    y: float = 0


def arrange(boxes: list[Place]) -> list[Place]:
    """Set the positions of boxes that come after their sources, and add the crossing spots.

    Afterwards every place's sources are in the row just above it.
    """
    _choose_rows(boxes)
    places = boxes + _crossings(boxes)
    rows: list[list[Place]] = [[] for _ in range(1 + max(place.row for place in places))]
    targets = defaultdict(list)
    for place in places:
        rows[place.row].append(place)
        for source in place.sources:
            targets[source].append(place)
    sources = {place: place.sources for place in places}
    for _ in range(_SWEEPS):
        for row in reversed(rows):
            _spread(row, targets)
        for row in rows:
            _spread(row, sources)
    left, top = min(place.x - place.width / 2 for place in places), 0.0
    for row in rows:
        height = max(place.height for place in row)
        for place in row:
            place.x, place.y, place.height = place.x - left, top, place.height or height
        top += height + _ROW_GAP
    return places


def _choose_rows(boxes: list[Place]) -> None:
    for box in boxes:
        box.row = max((source.row + 1 for source in box.sources), default=0)
    # Constants and late inputs go just above their first reader, to keep arrows short.
    lowest: dict[Place, int] = {}
    for box in reversed(boxes):
        box.row = lowest.get(box, box.row)
        for source in box.sources:
            lowest[source] = min(lowest.get(source, box.row), box.row - 1)


def _crossings(boxes: list[Place]) -> list[Place]:
    """Spots for the arrows that pass rows. Those from one box share a line."""
    lines = {box: [box] for box in boxes}
    spots: list[Place] = []
    for box in boxes:
        for index, source in enumerate(box.sources):
            line = lines[source]
            while line[-1].row < box.row - 1:
                require(len(spots) < MAX_PLACES, "the network has too many long arrows to draw")
                spots.append(Place(sources=[line[-1]], row=line[-1].row + 1))
                line.append(spots[-1])
            box.sources[index] = line[box.row - 1 - source.row]
    return spots


def _spread(row: list[Place], neighbours: dict[Place, list[Place]]) -> None:
    """Move each place towards the middle of its neighbours, without overlaps."""
    wanted = {p: fmean(each.x for each in neighbours[p] or [p]) for p in row}
    row.sort(key=wanted.__getitem__)
    widths = np.array([place.width + _GAP for place in row])
    packed = np.cumsum(widths) - widths / 2
    shifts = [wanted[place] - x for place, x in zip(row, packed.tolist())]
    # Shifts that never decrease keep the order. This is midway between pushing right and left.
    rightwards, leftwards = accumulate(shifts, max), reversed([*accumulate(shifts[::-1], min)])
    for place, x, right, left in zip(row, packed.tolist(), rightwards, leftwards):
        place.x = x + (right + left) / 2
