"""Fuses the two ends of attention over sequences: the scores, and the weighted sum."""

from refluid.compiler.graph import Graph, Node, make_node
from refluid.compiler.pattern import Producers, rewrite


def fuse_attention(graph: Graph) -> None:
    """Each saves several passes over rows that a decoder reads at every step."""
    rewrite(graph, _scores)
    rewrite(graph, _weighted_sums)


def _scores(node: Node, producers: Producers) -> list[Node] | None:
    if node.type != "fc" or node.attrs != node.op.defaults or node.inputs[1].spec.shape[1:] != (1,):
        return None
    tanh = producers.only_for(node.inputs[0], "tanh")
    add = tanh and producers.only_for(tanh.inputs[0], "elementwise_add")
    if not add or add.attrs["axis"] > 0 or any(term.spec.rank != 2 for term in add.inputs):
        return None
    for keys, other in (add.inputs, reversed(add.inputs)):
        if expand := producers.only_for(other, "sequence_expand", "sequence_expand_as"):
            inputs = [keys, *expand.inputs, *node.inputs[1:]]
            attrs = {
                "ref_level": expand.attrs.get("ref_level"),
                "keys_first": keys is add.inputs[0],
            }
            return [make_node("additive_scores", inputs, node.outputs, expand.source, **attrs)]
    return None


def _weighted_sums(node: Node, producers: Producers) -> list[Node] | None:
    if node.type != "sequence_pool" or node.attrs["pooltype"] != "SUM" or node.attrs["pad_value"]:
        return None
    if not (mul := producers.only_for(node.inputs[0], "elementwise_mul")):
        return None
    rows, weights = mul.inputs
    if mul.attrs["axis"] > 0 or rows.spec.rank != 2 or weights.spec.shape[1:] not in ((), (1,)):
        return None
    return [make_node("weighted_sums", mul.inputs, node.outputs, node.source, **mul.attrs)]
