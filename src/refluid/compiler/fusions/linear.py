"""Fuses a product with its bias and its activation."""

from refluid.compiler.graph import Graph, Node, make_node
from refluid.compiler.pattern import Producers, rewrite


def fuse_linear(graph: Graph) -> None:
    """mul or matmul, elementwise_add and relu, tanh or sigmoid become one fc."""
    rewrite(graph, _product)
    rewrite(graph, _bias)
    rewrite(graph, _activation)


def _product(node: Node, producers: Producers) -> list[Node] | None:
    if node.type == "mul" and node.attrs["y_num_col_dims"] == 1:
        rows = node.attrs["x_num_col_dims"]
    elif node.type == "matmul" and node.attrs == node.op.defaults:
        rows = -1
    else:
        return None
    if node.inputs[1].spec.rank != 2:
        return None
    return [make_node("fc", node.inputs, node.outputs, node.source, in_num_col_dims=rows)]


def _bias(node: Node, producers: Producers) -> list[Node] | None:
    if node.type != "elementwise_add" or not (fc := producers.only_for(node.inputs[0], "fc")):
        return None
    (x, weight, earlier), bias = fc.inputs, node.inputs[1]
    along_columns = node.attrs["axis"] in (-1, fc.attrs["in_num_col_dims"])
    one_a_column = bias.spec.shape == weight.spec.shape[1:] != (-1,)
    if earlier or fc.attrs["activation_type"] or not (along_columns and one_a_column):
        return None
    return [make_node("fc", [x, weight, bias], node.outputs, fc.source, **fc.attrs)]


def _activation(node: Node, producers: Producers) -> list[Node] | None:
    if node.type not in ("relu", "tanh", "sigmoid"):
        return None
    if not (fc := producers.only_for(node.inputs[0], "fc")) or fc.attrs["activation_type"]:
        return None
    attrs = fc.attrs | {"activation_type": node.type}
    return [make_node("fc", fc.inputs, node.outputs, fc.source, **attrs)]
