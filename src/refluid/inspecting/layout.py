"""Places the boxes of an acyclic graph in rows, so that every arrow points down."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate
from statistics import fmean

import numpy as np

from refluid.errors import require

MAX_DUMMY_NODES = 50_000
_GAP, _ROW_GAP, _SWEEPS = 18, 30, 6


@dataclass(eq=False)
class LayoutNode:
    """A box, or a dummy node where an edge crosses a row. `x` is its middle and `y` its top."""

    width: float = 0
    height: float = 0
    sources: list["LayoutNode"] = field(default_factory=list)
    row: int = 0
    x: float = 0
    y: float = 0


def layered_layout(boxes: list[LayoutNode]) -> list[LayoutNode]:
    """Set the positions of boxes that come after their sources, and add the dummy nodes.

    Afterwards every node's sources are in the row just above it.
    """
    _assign_rows(boxes)
    nodes = boxes + _dummy_nodes(boxes)
    rows: list[list[LayoutNode]] = [[] for _ in range(1 + max(node.row for node in nodes))]
    targets = defaultdict(list)
    for node in nodes:
        rows[node.row].append(node)
        for source in node.sources:
            targets[source].append(node)
    sources = {node: node.sources for node in nodes}
    for _ in range(_SWEEPS):
        for row in reversed(rows):
            _barycenter_sweep(row, targets)
        for row in rows:
            _barycenter_sweep(row, sources)
    left, top = min(node.x - node.width / 2 for node in nodes), 0.0
    for row in rows:
        height = max(node.height for node in row)
        for node in row:
            node.x, node.y, node.height = node.x - left, top, node.height or height
        top += height + _ROW_GAP
    return nodes


def _assign_rows(boxes: list[LayoutNode]) -> None:
    for box in boxes:
        box.row = max((source.row + 1 for source in box.sources), default=0)
    # Constants and late inputs go just above their first reader, to keep arrows short.
    lowest: dict[LayoutNode, int] = {}
    for box in reversed(boxes):
        box.row = lowest.get(box, box.row)
        for source in box.sources:
            lowest[source] = min(lowest.get(source, box.row), box.row - 1)


def _dummy_nodes(boxes: list[LayoutNode]) -> list[LayoutNode]:
    """Dummy nodes for the edges that pass rows. Those from one box share a line."""
    lines = {box: [box] for box in boxes}
    dummies: list[LayoutNode] = []
    for box in boxes:
        for index, source in enumerate(box.sources):
            line = lines[source]
            while line[-1].row < box.row - 1:
                require(
                    len(dummies) < MAX_DUMMY_NODES, "the network has too many long arrows to draw"
                )
                dummies.append(LayoutNode(sources=[line[-1]], row=line[-1].row + 1))
                line.append(dummies[-1])
            box.sources[index] = line[box.row - 1 - source.row]
    return dummies


def _barycenter_sweep(row: list[LayoutNode], neighbors: dict[LayoutNode, list[LayoutNode]]) -> None:
    """Move each node towards the mean of its neighbors, without overlaps."""
    wanted = {p: fmean(each.x for each in neighbors[p] or [p]) for p in row}
    row.sort(key=wanted.__getitem__)
    widths = np.array([node.width + _GAP for node in row])
    packed = np.cumsum(widths) - widths / 2
    shifts = [wanted[node] - x for node, x in zip(row, packed.tolist())]
    # Shifts that never decrease keep the order. This is midway between pushing right and left.
    rightwards, leftwards = accumulate(shifts, max), reversed([*accumulate(shifts[::-1], min)])
    for node, x, right, left in zip(row, packed.tolist(), rightwards, leftwards):
        node.x = x + (right + left) / 2
