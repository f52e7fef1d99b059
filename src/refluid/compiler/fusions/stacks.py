"""Makes one call of fully connected layers that follow one another."""

from functools import partial

from refluid.compiler.graph import Graph, Node, Value, make_node
from refluid.compiler.pattern import Producers, rewrite


def stack_linear_layers(graph: Graph) -> None:
    """This saves work on the tape. A packed weight is frozen, or has a loop's own gradient."""
    packed = {node.output for node in graph.walk() if node.type == "pack_weight"}
    rewrite(graph, partial(_stacked, packed))


def _stacked(packed: set[Value], node: Node, producers: Producers) -> list[Node] | None:
    if node.type != "fc" or not (below := producers.only_for(node.inputs[0], "fc", "fc_stack")):
        return None
    weights, biases, activations = (a + b for a, b in zip(_layers(below), _layers(node)))
    axes = node.attrs["in_num_col_dims"]
    if axes != below.attrs["in_num_col_dims"] or packed.intersection(weights):
        return None
    inputs, attrs = [below.inputs[0], weights, biases], {"activations": activations}
    return [
        make_node("fc_stack", inputs, node.outputs, below.source, in_num_col_dims=axes, **attrs)
    ]


def _layers(node: Node) -> tuple[list, list, list]:
    _, weight, bias = node.inputs
    if node.type == "fc_stack":
        return weight, bias, node.attrs["activations"]
    return [weight], [bias], [node.attrs["activation_type"] or "identity"]
