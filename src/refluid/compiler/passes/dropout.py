"""Takes out the dropouts that draw nothing, which would stand between operators that fuse."""

from refluid.compiler.graph import Graph, Value, make_node
from refluid.ops.math.basic import scale
from refluid.ops.random.dropout import dropout


def simplify_dropouts(graph: Graph) -> None:
    """In testing, a dropout is a scale or nothing."""
    same: dict[Value, Value] = {}
    state = set(graph.state.values())
    for region in graph.regions():
        for position, node in enumerate(region):
            if node.op is not dropout or not node["X"].spec.dtype.is_floating:
                continue
            x, attrs = node["X"], node.attrs
            if attrs["is_test"] or not attrs["dropout_prob"]:
                upscale = attrs["dropout_implementation"] == "upscale_in_train"
                keep = 1.0 if upscale else 1 - attrs["dropout_prob"]
                region[position] = make_node(scale, [x], node.outputs, node.source, scale=keep)
                if keep == 1 and x not in state:
                    same[node.output] = x
    if same:
        graph.substitute(same)
