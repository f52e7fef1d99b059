"""Fuses a batch norm in training with a residual and an activation."""

from functools import partial

from refluid.compiler.fusions.epilogues import fuse_epilogue
from refluid.compiler.fusions.folding import is_frozen
from refluid.compiler.graph import Graph, Node, Value, make_node
from refluid.compiler.pattern import Producers, rewrite


def fuse_batch_norms(graph: Graph) -> None:
    """batch_norm, elementwise_add and relu, relu6 or leaky_relu become one fused_batch_norm."""
    if any(node.type == "batch_norm" for node in graph.walk()):
        read = {value for node in graph.walk() for value in node.reads()}
        rewrite(graph, partial(_batch_norm, read))
        rewrite(graph, partial(fuse_epilogue, "fused_batch_norm"))


def _batch_norm(read: set[Value], node: Node, producers: Producers) -> list[Node] | None:
    # Fusing delays the new statistics, so no node may be waiting for them.
    if node.type != "batch_norm" or is_frozen(node) or read.intersection(node.outputs[1:]):
        return None
    x, *vectors, momentum_tensor = node.inputs
    if momentum_tensor:
        return None
    attrs = {name: node.attrs[name] for name in ("momentum", "epsilon", "data_layout")}
    return [
        make_node("fused_batch_norm", [x, None, x, *vectors], node.outputs, node.source, **attrs)
    ]
