"""Turns the small branches of schedules and optimizers into selections, which need no wait."""

import math

from refluid.compiler.graph import Graph, Node, Value, make_node
from refluid.core.primitive import Tag
from refluid.ir import Role, VarType
from refluid.ops.control_flow.blocks import conditional_block, select_if
from refluid.ops.math.basic import assign
from refluid.ops.math.elementwise import elementwise_div, elementwise_floordiv, elementwise_mod
from refluid.ops.tensor.creation import fill_any_like, fill_zeros_like

_DIVISIONS = elementwise_div, elementwise_floordiv, elementwise_mod
_CHEAP_AT_ANY_SIZE = assign, fill_any_like, fill_zeros_like


def predicate_branches(graph: Graph) -> None:
    """Run such a body whatever its condition says, and let the device keep or drop its results.

    Nothing that a schedule or an optimizer computes is differentiated.
    """
    maybe_unset = set(graph.unset)
    replacements: dict[Value, Value] = {}

    def flatten(nodes: list[Node]) -> None:
        flat = []
        for node in nodes:
            maybe_unset.update(c.inside for c in node.carries if c.initial in maybe_unset)
            if node.body:
                flatten(node.body.nodes)
            if not (node.body and _can_always_run(node, maybe_unset)):
                maybe_unset.update(c.result for c in node.carries if c.initial in maybe_unset)
                flat.append(node)
                continue
            flat += node.body.nodes
            for carry in node.carries:
                replacements[carry.inside] = carry.initial
                inputs = [node["Cond"][0], carry.final, carry.initial]
                flat.append(make_node(select_if, inputs, [carry.result], node.source))
        nodes[:] = flat

    flatten(graph.nodes)
    graph.substitute(replacements)


def _can_always_run(branch: Node, maybe_unset: set[Value]) -> bool:
    if branch.op is not conditional_block or not branch.attrs["is_scalar_condition"]:
        return False
    if not (branch.source and branch.source.role & (Role.LRSched | Role.Optimize)):
        return False
    assert branch.body is not None
    nodes = [branch, *branch.body.nodes]
    values = [value for node in nodes for value in (*node.reads(), *node.results())]
    return (
        bool(branch["Cond"])
        and maybe_unset.isdisjoint(values)
        and all(map(_has_fixed_type, values))
        and _is_one_number(branch["Cond"][0])
        and all(_type(carry.initial) == _type(carry.final) for carry in branch.carries)
        and all(map(_is_harmless, branch.body.nodes))
    )


def _is_harmless(node: Node) -> bool:
    """Whether it is cheap, and cannot fail on the numbers that its branch was to keep from it."""
    op = node.op
    if node.body or node.updates or not op.pure or op.regroups or Tag.SHAPE_CHECK in op.tags:
        return False
    if op is select_if or op in _CHEAP_AT_ANY_SIZE:
        return True
    given = list(node.reads())
    # An integer beside other inputs may be an index, a size or a divisor.
    if len(given) > 1 and not all(value.spec.dtype.is_floating for value in given):
        arithmetic = [slot.name for slot in op.inputs] == ["X", "Y"] and op not in _DIVISIONS
        if not arithmetic:
            return False
    return all(map(_is_one_number, (*given, *node.results())))


def _has_fixed_type(value: Value) -> bool:
    spec = value.spec
    known = bool(spec.shape) and -1 not in spec.shape
    return known and spec.kind is VarType.LOD_TENSOR and not spec.lod_level


def _is_one_number(value: Value) -> bool:
    return math.prod(value.spec.shape) == 1


def _type(value: Value) -> object:
    return value.spec.dtype, value.spec.shape
