"""Walks and samples the tree of a tree-based deep model (Zhu et al., 2018). Node 0 is padding."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from refluid.core.checks import check_indices
from refluid.core.dtypes import ints
from refluid.core.forking import default_generator
from refluid.core.primitive import Tag, operator
from refluid.core.shapes import require_shape
from refluid.core.transfers import to_device, to_host
from refluid.core.values import TORCH_DTYPES
from refluid.errors import require
from refluid.ir import VarSpec, VarType


def _tdm_child_shape(
    x: VarSpec, tree: VarSpec, *, child_nums: int, dtype: VarType
) -> tuple[VarSpec, VarSpec]:
    require_shape("TreeInfo", ints(tree).shape, (-1, -1))
    require(child_nums > 0, "child_nums must be positive")
    children = ints(ints(x).with_shape(*x.shape, child_nums).with_dtype(dtype))
    return children, children


@operator("X, TreeInfo -> Child, LeafMask", infer=_tdm_child_shape, lod_from="X", no_grad=True)
def tdm_child(
    x: Tensor, tree: Tensor, *, child_nums: int, dtype: VarType = VarType.INT32
) -> tuple[Tensor, Tensor]:
    """Each node's children, and which of them are items.

    A row of TreeInfo has a node's item, layer and parent, and then its children.
    """
    require(tree.shape[1] >= 3 + child_nums, f"TreeInfo needs {3 + child_nums} columns")
    check_indices("node", x, len(tree))
    children = tree[x, 3 : 3 + child_nums]
    has_children = (x != 0).unsqueeze(-1) & (children[..., :1] != 0)
    children = children * has_children
    check_indices("child", children, len(tree))
    is_item = has_children & (tree[children, 0] != 0)
    return children.to(TORCH_DTYPES[dtype]), is_item.to(TORCH_DTYPES[dtype])


def _tdm_sampler_shape(
    x: VarSpec,
    paths: VarSpec,
    nodes: VarSpec,
    *,
    neg_samples_num_list: Sequence[int],
    layer_offset_lod: Sequence[int],
    output_positive: bool,
    dtype: VarType,
) -> list[VarSpec]:
    depth = len(neg_samples_num_list)
    ints(x), ints(nodes)
    require_shape("Travel", ints(paths).shape, (-1, depth))
    require(0 < depth == len(layer_offset_lod) - 1, "each layer needs a number of negatives")
    for count, size in zip(neg_samples_num_list, np.diff(layer_offset_lod)):
        require(0 <= count < size, f"a layer of {size} nodes cannot give {count} negatives")
    width = sum(neg_samples_num_list) + depth * output_positive
    return [ints(x.with_shape(x.shape[0], width).with_dtype(dtype))] * 3


@operator(
    "X, Travel, Layer -> Out, Labels, Mask",
    infer=_tdm_sampler_shape,
    no_grad=True,
    tags={Tag.RANDOM},
)
def tdm_sampler(
    x: Tensor,
    paths: Tensor,
    nodes: Tensor,
    *,
    neg_samples_num_list: Sequence[int] = (),
    layer_offset_lod: Sequence[int] = (),
    output_positive: bool = True,
    seed: int = 0,
    dtype: VarType = VarType.INT32,
) -> tuple[Tensor, Tensor, Tensor]:
    """From each layer, the node on an item's path and distinct others. Mask is 0 past its leaf."""
    require(x.numel() == len(x), "X must have one item in each row")
    require(layer_offset_lod[-1] <= nodes.numel(), "Layer has fewer nodes than its layers")
    check_indices("item", x, len(paths))
    positives, listed = to_host(paths[x.flatten()]).numpy(), to_host(nodes).numpy().ravel()
    if not seed:
        with default_generator():
            seed = int(torch.randint(2**32, (), device="cpu"))
    generator = np.random.default_rng(seed % 2**32)
    parts = []
    for depth, count in enumerate(neg_samples_num_list):
        layer = listed[layer_offset_lod[depth] : layer_offset_lod[depth + 1]]
        positive = positives[:, depth, None]
        # One more is drawn, in case the positive is among them.
        drawn = layer[_distinct(generator, len(layer), len(x), count + 1)]
        order = np.argsort(drawn == positive, axis=1, kind="stable")[:, :count]
        samples = np.hstack([positive, np.take_along_axis(drawn, order, axis=1)])
        part = np.stack(np.broadcast_arrays(samples, np.arange(count + 1) == 0, 1))
        parts.append((part * (positive != 0))[:, :, 0 if output_positive else 1 :])
    out, labels, mask = to_device(np.concatenate(parts, axis=2).astype(dtype.numpy), x.device)
    return out, labels, mask


def _distinct(generator: "np.random.Generator", size: int, rows: int, count: int) -> np.ndarray:
    """Rows of `count` different numbers below `size`, by Floyd's method, in random order."""
    chosen = np.empty((rows, count), np.int64)
    for done, last in enumerate(range(size - count, size)):
        drawn = generator.integers(last + 1, size=rows)
        chosen[:, done] = np.where((chosen[:, :done] == drawn[:, None]).any(axis=1), last, drawn)
    return generator.permuted(chosen, axis=1)
