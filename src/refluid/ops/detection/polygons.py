"""Overlaps of polygons, on the host. A row holds the x and y of each vertex, or a box's corners."""

import numpy as np
from numpy.typing import NDArray

from refluid.ir import Level

POLYGON_SIZES = (8, 16, 24, 32)


def overlaps(first: np.ndarray, second: np.ndarray, normalized: bool) -> np.ndarray:
    """The intersection over union of each pair. Only boxes may count pixels."""
    first, second = np.broadcast_arrays(first, second)
    one, other = (x.reshape(len(x), x.shape[1] // 2, 2) for x in (first, second))
    if first.shape[1] == 4:
        sides = np.minimum(one[:, 1], other[:, 1]) - np.maximum(one[:, 0], other[:, 0])
        shared, *areas = (
            (each + (not normalized)).prod(1) * (each >= 0).all(1)
            for each in (sides, one[:, 1] - one[:, 0], other[:, 1] - other[:, 0])
        )
    else:
        one, other = one.astype(np.float64), other.astype(np.float64)
        near = ((one.min(1) < other.max(1)) & (other.min(1) < one.max(1))).all(1)
        areas = [abs(_cross(x, np.roll(x, -1, 1)).sum(1)) / 2 for x in (one, other)]
        shared = np.zeros(len(one))
        shared[near] = _shared_areas(one[near], other[near])
        shared *= (areas[0] > 0) & (areas[1] > 0)
    return _divide(shared, areas[0] + areas[1] - shared)


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.divide(a, b, out=np.zeros_like(a), where=b != 0)


def _shared_areas(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The area inside both, by the even-odd rule, so neither need be convex.

    Vertical cuts at each vertex and crossing leave strips in which the edges keep their order.
    There the shared height is linear in x, and the strip's middle has its mean.
    """
    starts = np.concatenate([one, other], 1)
    edges = np.concatenate([np.roll(x, -1, 1) - x for x in (one, other)], 1)
    i, j = np.triu_indices(starts.shape[1], 1)
    along = _divide(
        _cross(starts[:, j] - starts[:, i], edges[:, j]), _cross(edges[:, i], edges[:, j])
    )
    crossings = starts[:, i, 0] + along.clip(0, 1) * edges[:, i, 0]
    cuts = np.sort(np.concatenate([starts[..., 0], crossings], 1))
    middles = (cuts[:, 1:, None] + cuts[:, :-1, None]) / 2
    ends = np.concatenate([np.roll(x[..., 0], -1, 1) for x in (one, other)], 1)[:, None]
    x, y = starts[:, None, :, 0], starts[:, None, :, 1]
    met = (x < middles) != (ends < middles)
    heights = (y + (middles - x) * _divide(edges[..., 1], edges[..., 0])[:, None]) * met
    order = heights.argsort()
    met, is_first = np.take_along_axis(met, order, 2), order < one.shape[1]
    inside = (met & is_first).cumsum(2) & (met & ~is_first).cumsum(2) & 1
    shared = (np.diff(np.take_along_axis(heights, order, 2)) * inside[..., :-1]).sum(2)
    return (shared * np.diff(cuts)).sum(1)


def polygon_nms(
    polygons: np.ndarray, level: Level, threshold: float, decay: float
) -> NDArray[np.bool_]:
    """What `nms` does for boxes. Each iteration keeps the next polygon of every sequence."""
    kept, worst = np.zeros(level.total, bool), np.full(level.total, -np.inf)
    limits, waiting = np.full(level.count, threshold), np.arange(level.total)
    while len(waiting):
        sequences = level.segment_ids[waiting]
        running, firsts, counts = np.unique(sequences, return_index=True, return_counts=True)
        kept[waiting[firsts]] = True
        if decay < 1:
            limits[running[limits[running] > 0.5]] *= decay
        overlap = overlaps(polygons[waiting[firsts].repeat(counts)], polygons[waiting], True)
        worst[waiting] = np.maximum(worst[waiting], overlap)
        waiting = waiting[~kept[waiting] & (worst[waiting] <= limits[sequences])]
    return kept
