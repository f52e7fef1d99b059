"""Rewrites dropouts as arithmetic."""

from itertools import count
from typing import Any

from refluid.compiler.builder import building
from refluid.compiler.graph import Graph, Node, Value, make_node
from refluid.core.interpreter import bind
from refluid.ir import VarType
from refluid.ops.math.basic import scale
from refluid.ops.math.elementwise import elementwise_mul
from refluid.ops.nn.attention import attention_dropout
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
    nodes, streams = list[Node](), count()
    for node in graph.nodes:
        with building(nodes, node.source):
            if node.op is dropout and _draws(node["X"], node.attrs):
                if node.attrs["fix_seed"] or node["Seed"]:
                    factors = node.replace(X=bind(fill_any_like, node["X"], value=1.0))
                else:
                    factors = _factors(node["X"], seed, next(streams), node.attrs)
                bind(elementwise_mul, node["X"], factors, out={"Out": node.output})
            elif node.op is attention_dropout and _is_unseeded(node):
                settings = node.attrs["settings"]
                ones = node.replace(settings=settings | {"dropout_prob": 0.0})
                _factors(ones, seed, next(streams), settings, out={"Out": node.output})
            else:
                nodes.append(node)
    if len(nodes) > len(graph.nodes):
        graph.nodes[:] = [*first, *nodes]


def _draws(x: Value, attrs: dict[str, Any]) -> bool:
    is_typed = x.spec.shape and (x.spec.kind, x.spec.dtype) == (VarType.LOD_TENSOR, VarType.FP32)
    return bool(is_typed) and not attrs["is_test"] and 0 < attrs["dropout_prob"] < 1


def _is_unseeded(mask: Node) -> bool:
    return _draws(mask.output, mask.attrs["settings"]) and not mask.attrs["settings"]["fix_seed"]


def _factors(x: Value, seed: Value, stream: int, attrs: dict[str, Any], **naming: Any) -> Value:
    probability = attrs["dropout_prob"]
    kept = 1 / (1 - probability) if attrs["dropout_implementation"] == "upscale_in_train" else 1.0
    given: dict[str, Any] = {"stream": stream, "probability": probability, "kept": kept}
    return bind(dropout_factors, x, seed, **given, **naming)
