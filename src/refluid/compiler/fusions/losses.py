"""Goes from logits to a loss without keeping the probabilities."""

from refluid.compiler.graph import Graph, Node, make_node
from refluid.compiler.pattern import Producers, rewrite


def fuse_softmax_loss(graph: Graph) -> None:
    """A softmax that only a cross entropy reads becomes part of it."""
    rewrite(graph, _loss_alone)


def _loss_alone(node: Node, producers: Producers) -> list[Node] | None:
    if node.type == "softmax_with_cross_entropy" and not producers.uses[node.outputs[0]]:
        return [make_node("softmax_loss", node.inputs, node.outputs[1:], node.source, **node.attrs)]
    if node.type not in ("cross_entropy", "cross_entropy2") or node.attrs.get("soft_label"):
        return None
    softmax = producers.only_for(node.inputs[0], "softmax")
    if not softmax or softmax.attrs["axis"] != -1:
        return None
    inputs, ignored = [softmax.inputs[0], node.inputs[1]], node.attrs["ignore_index"]
    return [make_node("softmax_loss", inputs, node.outputs, node.source, ignore_index=ignored)]
