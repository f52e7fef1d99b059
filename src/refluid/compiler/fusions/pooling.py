"""Fuses a convolution over sequences with the max pooling after it."""

from refluid.compiler.graph import Graph, Node, make_node
from refluid.compiler.pattern import Producers, rewrite


def fuse_max_pooling(graph: Graph) -> None:
    """A bias and a rising activation keep the maximum where it is, so they can follow the pooling.

    The gradient then needs only the window that won, for each sequence and filter.
    """
    rewrite(graph, _pooled_convolution)


def _pooled_convolution(node: Node, producers: Producers) -> list[Node] | None:
    if node.type != "sequence_pool" or node.attrs["pooltype"] != "MAX":
        return None
    value, bias = node.inputs[0], None
    if activation := producers.only_for(value, "relu", "tanh", "sigmoid"):
        value = activation.inputs[0]
    if add := producers.only_for(value, "elementwise_add"):
        value, bias = add.inputs
        if bias.spec.rank != 1 or add.attrs["axis"] not in (-1, 1):
            return None
    convolution = producers.only_for(value, "sequence_conv")
    if not convolution or convolution.attrs["padding_trainable"]:
        return None
    x, _, weight = convolution.inputs
    fused = make_node(
        "sequence_conv_max",
        [x, weight, bias],
        node.outputs,
        convolution.source,
        context_start=convolution.attrs["context_start"],
        context_length=convolution.attrs["context_length"],
        activation=activation.type if activation else "identity",
        pad_value=node.attrs["pad_value"],
    )
    return [fused]
