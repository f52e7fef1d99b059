"""Rewrites dropouts as arithmetic."""

from refluid.compiler.builder import building
from refluid.compiler.graph import Graph, Node, Value, make_node
from refluid.core.interpreter import bind
from refluid.ir import VarType
from refluid.ops.math.basic import scale
from refluid.ops.math.elementwise import elementwise_mul
from refluid.ops.random.dropout import draw_seed, dropout, dropout_factors
from refluid.ops.tensor.creation import fill_any_like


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


def spell_out_dropouts(graph: Graph) -> None:
    """Make each a product with its factors, which has a `vjp` rule and joins pointwise chains.

    One seed serves a whole run, so that no draw in Python comes between the commands.
    """
    with building([]) as first:
        seed = bind(draw_seed)
    nodes: list[Node] = []
    for stream, node in enumerate(graph.nodes):
        if node.op is dropout and _draws_floats(node):
            with building(nodes, node.source):
                factors = _factors(node, seed, stream)
                bind(elementwise_mul, node["X"], factors, out={"Out": node.output})
        else:
            nodes.append(node)
    if len(nodes) > len(graph.nodes):
        graph.nodes[:] = [*first, *nodes]


def _draws_floats(node: Node) -> bool:
    spec, attrs = node["X"].spec, node.attrs
    is_typed = spec.shape and (spec.kind, spec.dtype) == (VarType.LOD_TENSOR, VarType.FP32)
    return bool(is_typed) and not attrs["is_test"] and 0 < attrs["dropout_prob"] < 1


def _factors(node: Node, seed: Value, stream: int) -> Value:
    x, probability = node["X"], node.attrs["dropout_prob"]
    if node.attrs["fix_seed"] or node["Seed"]:
        return node.replace(X=bind(fill_any_like, x, value=1.0))
    upscales = node.attrs["dropout_implementation"] == "upscale_in_train"
    kept = 1 / (1 - probability) if upscales else 1.0
    return bind(dropout_factors, x, seed, stream=stream, probability=probability, kept=kept)
