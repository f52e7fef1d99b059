"""Layers on trees: convolution, and the search and sampling of tree-based retrieval."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.initializer import Constant
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import checked
from refluid.ir import VarType


@checked(nodes_vector=(Variable,), edge_set=(Variable,))
def tree_conv(
    nodes_vector: Variable,
    edge_set: Variable,
    output_size: int,
    num_filters: int = 1,
    max_depth: int = 2,
    act: str | None = "tanh",
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> Variable:
    """Filter each node with those below it, giving [trees, nodes, output_size, num_filters].

    Args:
        nodes_vector: [trees, nodes, features].
        edge_set: [trees, edges, 2]: parents and children, counted from 1 and padded with 0.
        max_depth: How many levels a filter covers.
        param_attr: The ParamAttr of the filters, [features, 3, output_size, num_filters].
        bias_attr: The ParamAttr of the bias, [nodes, output_size, num_filters], or False.
    """
    helper = LayerHelper("tree_conv", act=act, bias_attr=bias_attr, name=name)
    shape = [nodes_vector.shape[2], 3, output_size, num_filters]
    filters = helper.create_parameter(param_attr, shape, nodes_vector.dtype)
    out = helper.emit(
        "tree_conv", NodesVector=nodes_vector, EdgeSet=edge_set, Filter=filters, max_depth=max_depth
    )
    return helper.append_activation(helper.append_bias_op(out))


def tdm_child(
    x: Variable, node_nums: int, child_nums: int, param_attr: Any = None, dtype: Any = "int32"
) -> tuple[Variable, Variable]:
    """The children of the nodes `x`, and a mask of those that are items: [*x.shape, child_nums].

    Args:
        param_attr: The ParamAttr of the tree, [node_nums, 3 + child_nums]. A row has a node's
            item, layer, parent and children, with 0 for none.
    """
    helper, dtype = LayerHelper("tdm_child"), _integer_type("dtype", dtype)
    shape = [node_nums, 3 + child_nums]
    tree = helper.create_parameter(param_attr, shape, dtype, default_initializer=Constant(0))
    tree.stop_gradient = True
    return helper.emit(
        "tdm_child", X=x, TreeInfo=tree, child_nums=child_nums, dtype=dtype, stop_gradient=True
    )


def tdm_sampler(
    x: Variable,
    neg_samples_num_list: Sequence[int],
    layer_node_num_list: Sequence[int],
    leaf_node_num: int,
    tree_travel_attr: Any = None,
    tree_layer_attr: Any = None,
    output_positive: bool = True,
    output_list: bool = True,
    seed: int = 0,
    tree_dtype: Any = "int32",
    dtype: Any = "int32",
) -> tuple[Any, Any, Any]:
    """From each layer of a tree, the node on an item's path and some others, without repeats.

    Returns the nodes, labels that are 1 on the path, and a mask that is 0 below the item's leaf.

    Args:
        x: [items, 1].
        neg_samples_num_list, layer_node_num_list: How many others each layer gives, and its size.
        tree_travel_attr: The ParamAttr of the paths, [leaf_node_num, layers], padded with 0.
        tree_layer_attr: The ParamAttr of all nodes, layer after layer, [nodes, 1].
        output_list: Whether each result is a list of [items, samples, 1], one for each layer,
            or one [items, all samples].
    """
    helper = LayerHelper("tdm_sampler")
    tree_dtype, dtype = _integer_type("tree_dtype", tree_dtype), _integer_type("dtype", dtype)
    counts, sizes = list(neg_samples_num_list), list(layer_node_num_list)
    if len(counts) != len(sizes) or any(count >= size for count, size in zip(counts, sizes)):
        raise ValueError(f"tdm_sampler: layers of {sizes} nodes cannot give {counts} negatives")
    if leaf_node_num is None or leaf_node_num >= sum(sizes):
        raise AssertionError(f"leaf_node_num must be below {sum(sizes)}, not {leaf_node_num}")
    paths, nodes = (
        helper.create_parameter(attr, shape, tree_dtype, default_initializer=Constant(0))
        for attr, shape in [
            (tree_travel_attr, [leaf_node_num, len(sizes)]),
            (tree_layer_attr, [sum(sizes), 1]),
        ]
    )
    results = helper.emit(
        "tdm_sampler",
        X=x,
        Travel=paths,
        Layer=nodes,
        neg_samples_num_list=counts,
        output_positive=output_positive,
        layer_offset_lod=[0, *accumulate(sizes)],
        seed=seed,
        dtype=dtype,
        stop_gradient=True,
    )
    if not output_list:
        return results
    lists: tuple[Any, Any, Any] = [], [], []
    for start, end in pairwise([0, *accumulate(count + bool(output_positive) for count in counts)]):
        for parts, result in zip(lists, results):
            part = layers.slice(result, [1], [start], [end])
            parts.append(layers.reshape(part, [-1, end - start, 1]))
            parts[-1].stop_gradient = True
    return lists


def _integer_type(argument: str, dtype: Any) -> VarType:
    if VarType.of(dtype) not in (VarType.INT32, VarType.INT64):
        raise TypeError(f"{argument} must be int32 or int64, not {dtype!r}")
    return VarType.of(dtype)
