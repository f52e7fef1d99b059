"""The best scores of many groups at once. As in Fluid, choosing is done on the host."""

import numpy as np
from numpy.typing import NDArray

from refluid.ir import Level
from refluid.ir.lod import Indices


def group_level(groups: Indices, count: int) -> Level:
    """The sequences that items would form if they were sorted by their group."""
    return Level.from_lengths(np.bincount(groups, minlength=count))


def argsort_by_group(groups: Indices, scores: np.ndarray, limit: int | Indices = -1) -> Indices:
    """Items by group, then by falling score, with ties in their order.

    `limit` keeps the first of each group. It is one number, negative for all, or one an item.
    """
    order = np.lexsort((-scores, groups))
    if isinstance(limit, int) and limit < 0:
        return order
    return order[group_level(groups, 0).positions < np.broadcast_to(limit, order.shape)[order]]


def top_k_candidates(scores: np.ndarray, eligible: NDArray[np.bool_], limit: int) -> Indices:
    """The flat indices of eligible scores, less those that `limit` others in their row beat."""
    if 0 < limit < np.count_nonzero(eligible, axis=-1).max(initial=0):
        ranked = np.where(eligible, scores, -np.inf)
        ranked.sort()  # `partition` takes many times longer when most values are equal.
        eligible = eligible & ~(scores < ranked[..., -limit, None])
    return np.flatnonzero(eligible)
