"""Lets autograd follow a gradient through integers, as 1.8.5 does after a cast.

Each such integer gets a shadow: the same numbers in float64, made by a copy of its operator.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from refluid.compiler.graph import Carry, Graph, Node, Value, make_node, mapped, values_in
from refluid.ir import VarType
from refluid.ops.autodiff.integer_gradients import read_shadow, shadow_div, straight_through
from refluid.ops.math.basic import cast
from refluid.ops.math.elementwise import elementwise_div
from refluid.ops.state.storage import empty_array

# Operators on integers cut these attributes to integers.
_FACTORS = ("scale", "factor")


def shadow_integers(graph: Graph, integers: Collection[Value]) -> None:
    shadows = {value: _as_float64(value) for value in integers}
    additions: dict[Value, list[Node]] = defaultdict(list)
    empty = {node.output for node in graph.walk() if node.op is empty_array}

    def carried(value: Value) -> Value:
        if value in empty and value not in shadows:
            shadow = _as_float64(value)
            additions[value].append(make_node(empty_array, [], [shadow], items=shadow.spec))
            return shadow
        return shadows.get(value) or _read(value, shadows, additions[value])

    for node in list(graph.walk()):
        if node.body:
            node.body.carries += [
                Carry(*map(carried, (c.initial, c.inside, c.final, c.result)))
                for c in _shadowed_carries(node, shadows)
            ]
        elif node.op is cast and (node["X"] in shadows or node.output in shadows):
            added = _shadow_cast(node, shadows)
            additions[node.output] += added
        elif shadowed := [value for value in values_in(node.outputs) if value in shadows]:
            additions[shadowed[0]] += _shadow_node(node, shadows)
    graph.insert_after(additions)


def _as_float64(value: Value) -> Value:
    return Value(value.name, value.spec.with_dtype(VarType.FP64))


def _shadowed_carries(node: Node, shadows: dict[Value, Value]) -> list[Carry]:
    found = [c for c in node.carries if c.inside in shadows or c.result in shadows]
    for carry in found:
        for value in carry.inside, carry.result:
            shadows.setdefault(value, _as_float64(value))
    return found


def _read(value: Value, shadows: dict[Value, Value], nodes: list[Node]) -> Value:
    """Each reader's share of the gradient is cut to the integer type before they are added."""
    if value.spec.dtype.is_floating or value.spec.kind is VarType.LOD_TENSOR_ARRAY:
        return shadows.get(value, value)
    source, dtype = shadows.get(value, value), value.spec.dtype
    nodes.append(make_node(read_shadow, [source], [_as_float64(value)], dtype=dtype))
    return nodes[-1].output


def _shadow_cast(node: Node, shadows: dict[Value, Value]) -> list[Node]:
    nodes: list[Node] = []
    surrogate = _read(node["X"], shadows, nodes)
    result = shadows.get(node.output, node.output)
    if not result.spec.dtype.is_floating:
        return []
    if result is node.output:
        node.outputs = [result.again()]
    dtype = result.spec.dtype
    return [*nodes, make_node(straight_through, [surrogate, node.output], [result], dtype=dtype)]


def _shadow_node(node: Node, shadows: dict[Value, Value]) -> list[Node]:
    nodes: list[Node] = []
    inputs = [
        argument
        if slot.name in node.op.no_grad
        else mapped(argument, lambda value: _read(value, shadows, nodes))
        for slot, argument in zip(node.op.inputs, node.inputs)
    ]
    attrs = node.attrs | {name: int(node.attrs[name]) for name in _FACTORS if name in node.attrs}
    if "out_dtype" in attrs:
        attrs["out_dtype"] = None
    op = shadow_div if node.op is elementwise_div else node.op
    corrections = []

    def written(value: Value) -> Value:
        if value not in shadows:
            return _as_float64(value)
        if value.spec.kind is VarType.LOD_TENSOR_ARRAY:
            return shadows[value]
        surrogate = _as_float64(value)
        corrections.append(make_node(straight_through, [surrogate, value], [shadows[value]]))
        return surrogate

    outputs = [mapped(argument, written) for argument in node.outputs]
    return [*nodes, replace(node, op=op, inputs=inputs, outputs=outputs, attrs=attrs), *corrections]
