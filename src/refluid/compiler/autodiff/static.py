"""Writes the backward pass as nodes, from the targets back as far as operators have `vjp` rules.

The tape takes over where the rules end, seeded with the gradients that have reached it.
"""

from collections import defaultdict
from typing import Any

from refluid.compiler.autodiff.tape import taped_values
from refluid.compiler.builder import building
from refluid.compiler.graph import Graph, Node, Value, make_node, mapped, walk
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag
from refluid.core.signatures import apply_rule
from refluid.core.vjp import residual_positions
from refluid.ir import VarType
from refluid.ops.autodiff.tape import detach, run_tape, track
from refluid.ops.math.basic import sum_
from refluid.ops.math.pointwise import pointwise
from refluid.ops.state.storage import to_dense, with_lod_of
from refluid.ops.tensor.creation import fill_any_like, fill_constant, fill_zeros_like


def expand_vjps(graph: Graph) -> None:
    """A plan with several backward operators keeps the tape, which they share."""
    tapes = [node for node in graph.walk() if node.op is run_tape]
    if len(tapes) != 1 or tapes[0] not in graph.nodes or tapes[0]["Gate"]:
        return
    position = graph.nodes.index(tapes[0])
    forward = graph.nodes[:position]
    if any(node.updates or Tag.SHAPE_CHECK in node.op.tags for node in walk(forward)):
        return
    backward = _Backward(tapes[0], taped_values(graph))
    for node in reversed(forward):
        backward.visit(node)
    if not backward.expanded:
        return
    grads = backward.finish()
    graph.nodes[position : position + 1] = backward.nodes
    graph.substitute(grads)
    _leave_tape(graph, {*backward.expanded, *backward.nodes} - {tapes[0]})


def pull_back(
    nodes: list[Node], seeds: list[tuple[Value, Value]], sources: list[Value], taped: set[Value]
) -> tuple[list[Node], dict[Value, Value]] | None:
    """The backward nodes and the gradient of each taped source, or None if a rule is missing."""
    grads = _Gradients(taped)
    for target, seed in seeds:
        if target in taped:
            grads._terms[target].append(seed)
    for node in reversed(nodes):
        with building(grads.nodes, node.source):
            if any(value in grads._terms for value in node.results()) and not grads._expand(node):
                return None
    with building(grads.nodes):
        return grads.nodes, {value: grads._total(value) for value in sources if value in taped}


class _Gradients:
    def __init__(self, taped: set[Value]) -> None:
        self.nodes: list[Node] = []
        self.expanded: list[Node] = []
        self._taped = taped
        # The terms of each value's gradient.
        self._terms: dict[Value, list[Value]] = defaultdict(list)

    def _expand(self, node: Node) -> bool:
        rule, values = node.op.vjp_rule, [*node.reads(), *node.results()]
        if rule is None or node.body or not all(value.spec.shape for value in values):
            return False
        if not all(_is_typed(value) for value in node.results() if value in self._terms):
            return False

        def grad_of(value: Value) -> Value | None:
            # Zeros would turn into NaN where the derivative of a chain's other result is infinite.
            return None if node.op is pointwise and value not in self._terms else self._total(value)

        grads = [mapped(argument, grad_of) for argument in node.outputs]
        given = [*node.inputs, _one_or_tuple(node.outputs)]
        residuals = [given[index] for index in residual_positions(node.op)]
        found = apply_rule(rule, [_one_or_tuple(grads), *residuals], node.attrs)
        if found is NotImplemented:
            return False
        for argument, terms in zip(node.inputs, found if type(found) is tuple else [found]):
            pairs = zip(argument, terms or ()) if type(argument) is list else [(argument, terms)]
            for value, term in pairs:
                if term and value in self._taped and value.spec.dtype.is_floating:
                    self._terms[value].append(term)
        self.expanded.append(node)
        return True

    def _total(self, value: Value) -> Value:
        terms = self._terms.get(value)
        if not terms:
            return bind(fill_zeros_like, value)
        if len(terms) > 1:
            terms[:] = [bind(sum_, list(terms), name=terms[0].name)]
        return terms[0]


class _Backward(_Gradients):
    def __init__(self, tape: Node, taped: set[Value]) -> None:
        super().__init__(taped)
        self._tape = tape
        # The values that the tape's gradient passes.
        self._on_tape: set[Value] = set()
        self._roots: list[tuple[Value, Value | None]] = []
        for target, seed in zip(tape["Targets"], tape["Seeds"]):
            if seed or target not in taped or not _is_typed(target):
                self._roots.append((target, seed))
                self._on_tape.add(target)
            else:
                with building(self.nodes, tape.source):
                    self._terms[target].append(_ones_like(target))

    def visit(self, node: Node) -> None:
        results = list(node.results())
        needs_tape = not self._on_tape.isdisjoint(results)
        if not (needs_tape or any(value in self._terms for value in results)):
            return
        if node.op is track and node["X"] not in self._taped:
            return
        with building(self.nodes, node.source):
            if not needs_tape and self._expand(node):
                return
            reached = [value for value in results if value in self._terms]
            self._roots += [(value, self._total(value)) for value in reached]
        for value in reached:
            del self._terms[value]
        self._on_tape.update(self._taped.intersection(v for n in walk([node]) for v in n.reads()))

    def finish(self) -> dict[Value, Value]:
        """Run the tape, if it has work left. It gives what replaces each gradient."""
        tape, changed, kept = self._tape, {}, []
        for source, grad, sparse in zip(tape["Sources"], tape.outputs[0], tape.attrs["sparse"]):
            if source in self._terms:
                changed[grad] = source, sparse
                if source not in self._on_tape:
                    continue
                self._terms[source].append(grad := grad.again())
            kept.append((source, grad, sparse))
        if kept:
            tape["Sources"], tape.outputs[0], tape.attrs["sparse"] = map(list, zip(*kept))
            tape["Targets"] = [target for target, _ in self._roots]
            tape["Seeds"] = [seed for _, seed in self._roots]
            self.nodes.append(tape)
        with building(self.nodes, tape.source):
            return {grad: self._gradient(grad.name, *rest) for grad, rest in changed.items()}

    def _gradient(self, name: str, source: Value, sparse: bool) -> Value:
        grad = self._total(source)
        if grad.spec.kind is VarType.SELECTED_ROWS:
            if sparse:
                return grad
            grad = bind(to_dense, grad)
        return bind(with_lod_of, grad, source, name=name)


def _is_typed(value: Value) -> bool:
    spec = value.spec
    return bool(spec.shape) and spec.kind is VarType.LOD_TENSOR and spec.dtype.is_floating


def _one_or_tuple(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


def _ones_like(target: Value) -> Value:
    spec, name = target.spec, f"{target.name}@GRAD"
    if -1 in spec.shape:
        return bind(fill_any_like, target, value=1.0, name=name)
    return bind(fill_constant, shape=spec.shape, dtype=spec.dtype, value=1.0, name=name)


def _leave_tape(graph: Graph, static: set[Node]) -> None:
    """Have these nodes read values that record nothing, and drop the markers left idle."""
    tracked = {node.output: node["X"] for node in graph.nodes if node.op is track}
    written = {value for node in static for value in node.results()}
    taped, detached = taped_values(graph), {}

    def plain(value: Value) -> Value:
        while value in tracked:
            value = tracked[value]
        if value in written or value not in taped:
            return value
        if value not in detached:
            detached[value] = [make_node(detach, [value], [value.again()])]
        return detached[value][0].output

    for node in graph.nodes:
        if node in static:
            node.rewire(plain)
    graph.insert_after(detached)
    taped = taped_values(graph)
    idle = (node for node in graph.walk() if node.op is detach and node["X"] not in taped)
    graph.substitute({node.output: node["X"] for node in idle})
