"""Convolution over trees (Mou et al., 2016)."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile

import torch
from torch import Tensor

from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.errors import require
from refluid.ir import VarSpec


def _tree_conv_shape(nodes: VarSpec, edges: VarSpec, filters: VarSpec) -> VarSpec:
    require_shape("NodesVector", floats(nodes).shape, (-1, -1, -1))
    require_shape("EdgeSet", edges.shape, (nodes.shape[0], -1, 2))
    require_shape("Filter", filters.shape, (nodes.shape[2], 3, -1, -1))
    return nodes.with_shape(*nodes.shape[:2], *filters.shape[2:])


@operator("NodesVector, EdgeSet, Filter -> Out", infer=_tree_conv_shape, no_grad=["EdgeSet"])
def tree_conv(nodes: Tensor, edges: Tensor, filters: Tensor, *, max_depth: int = 2) -> Tensor:
    """Filter each node with those less than `max_depth` levels below it.

    An edge is a parent and a child, counted from 1, and one with a 0 ends the list. The three
    filters are mixed by how far left, right and high a node stands. Rows past a tree are zeros.
    """
    require_shape("EdgeSet", edges.shape, (len(nodes), -1, 2))
    require(max_depth > 0, "max_depth must be positive")
    count, targets, sources, mixes = nodes.shape[1], [], [], []
    for tree, pairs in enumerate(edges.tolist()):
        for root, node, mix in _patches(list(takewhile(all, pairs)), count, max_depth):
            targets.append(tree * count + root - 1)
            sources.append(tree * count + node - 1)
            mixes.append(mix)
    target, source = torch.tensor([targets, sources], dtype=torch.int64, device=nodes.device)
    rows = nodes.flatten(0, 1)
    terms = rows[source, :, None] * nodes.new_tensor(mixes).reshape(-1, 1, 3)
    patches = rows.new_zeros(*rows.shape, 3).index_add(0, target, terms)
    return torch.tensordot(patches, filters, 2).unflatten(0, nodes.shape[:2])


def _patches(
    edges: list[list[int]], count: int, max_depth: int
) -> Iterator[tuple[int, int, tuple[float, float, float]]]:
    """Each root, each node of its patch, and that node's shares of the three filters."""
    size, children = len(edges) + 1, defaultdict(list)
    require(size <= count, f"a tree has {size} nodes, but NodesVector only {count}")
    for parent, child in edges:
        require(0 < parent <= size and 0 < child <= size, f"nodes are numbered from 1 to {size}")
        children[parent].append(child)
    for root in range(1, size + 1):
        pending, seen = [(root, 0, 0.5)], {root}
        while pending:
            node, depth, place = pending.pop()
            low = depth / max_depth
            yield root, node, (low * place, low * (1 - low * place), 1 - low)
            below = children[node] if depth + 1 < max_depth else []
            for index, child in enumerate(below):
                if child not in seen:
                    seen.add(child)
                    place = index / (len(below) - 1) if below[1:] else 0.5
                    pending.append((child, depth + 1, place))
