"""Gathers connected pointwise operators into one, which gets a generated kernel."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from refluid.compiler.graph import Graph, Node, Origin, Value, make_node, specs_of, values_in, walk
from refluid.compiler.passes.dead_code import remove_dead_code
from refluid.core.formulas.expressions import (
    WHOLE,
    Expr,
    Formula,
    Output,
    View,
    call,
    constant,
    read,
    trace,
)
from refluid.core.primitive import Tag
from refluid.ir import VarType
from refluid.ops.autodiff.tape import run_tape
from refluid.ops.math.pointwise import formula_of, pointwise
from refluid.ops.tensor.joining import split
from refluid.ops.tensor.slicing import slice_

# Sizes are in values, and are judged from the types alone, so that every run computes alike.
_SMALLEST = 256  # that is worth compiling for
_UNKNOWN_AXIS = 16
_CALL_COST, _FUSED_CALL_COST = 4000, 20_000  # the values that take as long as the Python does
_MOST_STEPS = 120


class _Member(NamedTuple):
    position: int
    node: Node
    formula: Formula
    inputs: list[Value]


@dataclass(eq=False)
class _Group:
    """Nodes with results of one shape, which no other node has read yet."""

    shape: Sequence[int]
    members: list[_Member] = field(default_factory=list)
    steps: int = 0


class _Part(NamedTuple):
    node: Node
    view: View
    part: int


def fuse_pointwise(graph: Graph) -> None:
    """A group runs where its last node did. It reads the equal parts of a tensor in place."""
    _fuse(graph, _excluded, _is_worth_fusing)


def fuse_pointwise_in_cell(graph: Graph, fixed: set[Value]) -> None:
    """In a scan each operator is a generated kernel anyway, so every group is worth fusing."""
    remove_dead_code(graph)
    once = {node for node in graph.nodes if fixed.issuperset(node.reads())}
    _fuse(graph, lambda _: once, lambda _: True)
    remove_dead_code(graph)


def _fuse(
    graph: Graph, exclude: Callable[[Graph], set[Node]], is_worth: Callable[[_Group], bool]
) -> None:
    uses = graph.use_counts()
    graph.nodes[::-1] = [_pruned(x, uses) if x.op is pointwise else x for x in graph.nodes[::-1]]
    excluded = exclude(graph)
    for region in graph.regions():
        cuts = (node for node in region if node not in excluded)
        parts = {value: part for node in cuts for value, part in _equal_parts(node).items()}
        replacements: dict[Node, list[Node]] = {}
        for group in filter(is_worth, _groups(region, excluded)):
            members = sorted(group.members)
            replacements.update((each.node, []) for each in members)
            replacements[members[-1].node] = [_fused(members, parts, uses)]
        region[:] = [new for node in region for new in replacements.get(node, [node])]


def _pruned(node: Node, uses: Counter[Value]) -> Node:
    """Without the outputs that nothing reads: a `vjp` rule gives the gradient of every input."""
    (inputs, lods), (results,), formula = node.inputs, node.outputs, node.attrs["formula"]
    used = [position for position, value in enumerate(results) if uses[value]]
    if not 0 < len(used) < len(results):
        return node
    steps = formula.fold(lambda i, part: read(inputs[i], formula.inputs[i], part), constant, call)
    outputs = formula.results(steps)
    formula, inputs = trace([outputs[each] for each in used])
    given, kept = [inputs, [lods[each] for each in used]], [results[each] for each in used]
    pruned = make_node(pointwise, given, [kept], node.source, formula=formula)
    uses.subtract(node.reads())
    uses.update(pruned.reads())
    return pruned


def _excluded(graph: Graph) -> set[Node]:
    """Nodes that need run only once, that may meet sparse rows, or whose inputs may change."""
    constants, excluded = graph.constant_state(), set()
    sparse: set[Value] = set()
    updated = stale = False
    for node in graph.walk():
        if node.op.pure and not node.body and constants.issuperset(node.reads()):
            constants.update(node.results())
            excluded.add(node)
        if any(v in sparse or v.spec.kind is VarType.SELECTED_ROWS for v in node.reads()):
            outputs = zip(node.op.outputs, node.outputs)
            sparse.update(values_in(each for slot, each in outputs if slot.sparse))
            excluded.add(node)
        stale |= updated and node.op is run_tape
        updated |= bool(node.updates)
    if stale:  # A backward pass would compute again from parameters that have been updated since.
        tapes = (i for i, node in enumerate(graph.nodes) for x in walk([node]) if x.op is run_tape)
        excluded.update(walk(graph.nodes[: max(tapes) + 1]))
    return excluded


def _member(position: int, node: Node) -> _Member | None:
    if not (node.op.formula_rule or node.op is pointwise):
        return None
    given, results = list(values_in(node.inputs)), list(node.results())
    dense = all(v.spec.shape and v.spec.kind is VarType.LOD_TENSOR for v in (*given, *results))
    if not (dense and results and all(value.spec.dtype is VarType.FP32 for value in results)):
        return None
    if not (found := formula_of(node.op, specs_of(node), node.attrs)):
        return None
    formula, positions = found
    alike = all(_alike(value.spec.shape, results[0].spec.shape) for value in results)
    if not alike or any(output.parts[1:] for output in formula.outputs):
        return None
    return _Member(position, node, formula, [given[each] for each in positions])


def _alike(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two shapes are likely to be equal. The kernel checks that they are."""
    fits = (a == b or (min(a, b) < 0 and 1 not in (a, b)) for a, b in zip(first, second))
    return len(first) == len(second) and all(fits)


def _groups(region: Sequence[Node], excluded: set[Node]) -> list[_Group]:
    """A group closes when another node reads from it, so no two depend on each other."""
    groups: dict[_Group, None] = {}
    open_groups: dict[Value, _Group] = {}

    def close(value: Value) -> None:
        for member in open_groups[value].members if value in open_groups else ():
            for result in member.node.results():
                del open_groups[result]

    for position, node in enumerate(region):
        member = None if node in excluded else _member(position, node)
        if member is None:
            if node.body or node.updates or Tag.EFFECT in node.op.tags:
                open_groups.clear()
            for value in node.reads():
                close(value)
            continue
        group = _Group(node.results()[0].spec.shape, [member], len(member.formula.steps))
        viewed = {
            value for value, view in zip(member.inputs, member.formula.inputs) if view != WHOLE
        }
        for value in viewed.union(set(node.reads()).difference(member.inputs)):
            close(value)
        for value in member.inputs:
            other = open_groups.get(value)
            if (
                other
                and _alike(other.shape, group.shape)
                and other.steps + group.steps <= _MOST_STEPS
            ):
                group.members += other.members
                group.steps += other.steps
                del groups[other]
            close(value)
        groups[group] = None
        open_groups.update(
            (value, group) for each in group.members for value in each.node.results()
        )
    return list(groups)


def _is_worth_fusing(group: _Group) -> bool:
    size = math.prod(each if each >= 0 else _UNKNOWN_AXIS for each in group.shape)
    saved = len(group.members) * (size + _CALL_COST) - (size + _FUSED_CALL_COST)
    return len(group.members) > 1 and size >= _SMALLEST and saved >= 0


def _equal_parts(node: Node) -> dict[Value, _Part]:
    """The results that are each one of the equal parts of an input, along an axis but the first."""
    if node.op not in (split, slice_) or any(node.inputs[1:]):
        return {}
    whole, attrs = node.inputs[0], node.attrs
    results = node.outputs[0] if node.op is split else node.outputs
    axis, *others = [attrs["axis"]] if node.op is split else attrs["axes"] or [0]
    shape = whole.spec.shape
    if others or not all(results) or any(v.spec.rank != len(shape) for v in results) or not shape:
        return {}
    axis, widths = axis % len(shape), {value.spec.shape[axis] for value in results}
    size, width = shape[axis], widths.pop()
    if widths or axis == 0 or not 0 < width < size or size % width or attrs.get("decrease_axis"):
        return {}
    first, rest = (0, 0) if node.op is split else divmod(_start(attrs["starts"][0], size), width)
    view = View(0, size // width, axis - len(shape))
    return {} if rest else {v: _Part(node, view, i) for i, v in enumerate(results, first)}


def _start(index: int, size: int) -> int:
    return range(size)[index:].start


def _fused(members: list[_Member], parts: dict[Value, _Part], uses: Counter[Value]) -> Node:
    exprs: dict[Value, Expr] = {}
    lods: dict[Value, Value] = {}
    cuts: dict[Node, None] = {}

    def operand(member: _Member, position: int, part: int) -> Expr:
        value, view = member.inputs[position], member.formula.inputs[position]
        if value in exprs:
            return exprs[value]
        cut, shape = parts.get(value), members[-1].node.results()[0].spec.shape
        # The parts' gradients lie side by side only if that axis is not broadcast.
        if cut and view == WHOLE and value.spec.shape[cut.view.axis] == shape[cut.view.axis]:
            lods[value], cuts[cut.node] = cut.node.inputs[0], None
            return read(lods[value], cut.view, cut.part)
        return read(value, view, part)

    for member in members:
        _, node, formula, _ = member
        outputs = formula.results(formula.fold(partial(operand, member), constant, call))
        results = list(node.results())
        sources = node.op.lod_sources(node.op.outputs[0], node.inputs, len(results))
        exprs.update((value, output.parts[0]) for value, output in zip(results, outputs))
        lods.update((value, lods.get(source, source)) for value, source in zip(results, sources))

    nodes = [each.node for each in members]
    reads = Counter(value for node in nodes for value in node.reads())
    kept = [value for value in exprs if uses[value] > reads[value]]
    formula, inputs = trace([Output((exprs[value],)) for value in kept])
    given = [inputs, [lods[value] for value in kept]]
    fused = make_node(pointwise, given, [kept], nodes[-1].source, formula=formula)
    fused.origin = Origin(list(fused.reads()), [*map(copy, cuts), *nodes])
    return fused
