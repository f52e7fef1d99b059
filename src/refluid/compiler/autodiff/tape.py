"""Puts on the autograd tape exactly what the backward operators need."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from refluid.compiler.autodiff.gradient_flow import GradientFlow, Link
from refluid.compiler.autodiff.integer_gradients import shadow_integers
from refluid.compiler.graph import Graph, Node, Value, make_node, mapped, opaque, values_in
from refluid.core.primitive import Primitive
from refluid.ir import VarType
from refluid.ops.autodiff.tape import (
    backward,
    clip_gradient,
    detach,
    gate_gradient,
    new_gate,
    run_tape,
    tie_gradients,
    track,
)


@dataclass
class _Request:
    """One wish for gradients, and the values that they pass through."""

    node: Node | None
    stopped: frozenset[str]
    active: set[Value]


def record_tape(
    graph: Graph,
    fetches_differentiable: bool = False,
    fetches_stopped: frozenset[str] = frozenset(),
) -> None:
    """Mark each source, and detach each value where it leaves the path to a target.

    With `fetches_differentiable`, the caller will differentiate the fetches for any input,
    though not through the variables `fetches_stopped`.
    """
    backwards = [node for node in graph.walk() if node.op is backward]
    if not backwards and not fetches_differentiable:
        return
    _drop_needless_ties(graph, backwards)
    given = [*graph.feeds.values(), *graph.state.values()] if fetches_differentiable else []

    def requests_in(flow: GradientFlow) -> Iterator[_Request]:
        for node in backwards:
            targets, _, sources = node.inputs
            stopped = frozenset(node.attrs["stopped"])
            active = flow.upstream(targets, stopped) & flow.downstream(sources, stopped)
            yield _Request(node, stopped, active)
        if fetches_differentiable:
            active = flow.upstream(graph.fetches, fetches_stopped)
            active &= flow.downstream(given, fetches_stopped)
            yield _Request(None, frozenset(), active)

    flow = GradientFlow(graph)
    requests = list(requests_in(flow))
    if integers := {value for request in requests for value in request.active & flow.integers}:
        shadow_integers(graph, integers)
        flow = GradientFlow(graph, through_integers=False)
        requests = list(requests_in(flow))

    tape = _Tape(flow, requests, given)
    for node in list(graph.walk()):
        tape.rewire(node)
    for position, request in enumerate(requests):
        if request.node:
            tape.convert(request.node, later=requests[position + 1 :])
    graph.insert_after(tape.additions)
    graph.nodes[:0] = [make_node(new_gate, [], [gate]) for gate in tape.gates.values()]


def taped_values(graph: Graph) -> set[Value]:
    """The values that may require grad, once the tape's markers are in place."""
    flows: dict[Value, list[Value]] = defaultdict(list)
    pending = [node.output for node in graph.walk() if node.op is track]
    for node in graph.walk() if pending else ():
        for carry in node.carries:
            for value in carry.initial, carry.final:
                flows[value] += carry.inside, carry.result
        if node.op is not run_tape or node.attrs["differentiated"]:
            for slot, value in node.slot_inputs():
                if slot.name not in node.op.no_grad:
                    flows[value] += values_in(node.outputs)
    found = set(pending)
    while pending:
        reached = set(flows[pending.pop()]) - found
        found |= reached
        pending += reached
    return found


def _drop_needless_ties(graph: Graph, backwards: list[Node]) -> None:
    """Keep those whose new value passes no gradient of its own to the old one."""
    candidates = [node for node in graph.walk() if node.op is tie_gradients]
    if not candidates:
        return
    flow, needed = GradientFlow(graph), set()
    for request in backwards:
        stopped = frozenset(request.attrs["stopped"])
        reached = flow.upstream(request["Targets"], stopped)
        for node in candidates:
            old, new = node.inputs
            if node.output in reached and old not in flow.upstream([new], stopped):
                needed.add(node)
    needless = {node.output: node["New"] for node in candidates if node not in needed}
    graph.substitute(needless)
    for region in graph.regions():
        region[:] = [node for node in region if not needless.keys() & node.results()]


class _Tape:
    """Gives each reader of a value the form of it that it needs: marked, detached or as it is."""

    def __init__(self, flow: GradientFlow, requests: list[_Request], given: list[Value]) -> None:
        self.additions: dict[Value, list[Node]] = defaultdict(list)
        self.gates: dict[Node, Value] = {}
        self._taped_reads: dict[Link, set[Value]] = defaultdict(set)
        for request in requests:
            for link in {link for value in request.active for link in flow.writers.get(value, ())}:
                self._taped_reads[link] |= request.active.intersection(flow.inputs[link])
        self._recorded = self._values_with_history(flow, given)
        self._detached: dict[Value, Value] = {}
        self._tracked: dict[Value, Value] = {}
        self._marked: dict[Value, Value] = {}
        self._mark(requests)

    def _values_with_history(self, flow: GradientFlow, given: list[Value]) -> set[Value]:
        taped = (link for link, reads in self._taped_reads.items() if reads)
        pending = [*given, *(value for link in taped for value in flow.outputs[link])]
        found: set[Value] = set()
        while pending:
            value = pending.pop()
            # Detaching an array costs its length, so what is read from it is detached instead.
            if value not in found and value.spec.kind is VarType.LOD_TENSOR_ARRAY:
                pending += (out for link in flow.readers[value] for out in flow.outputs[link])
            found.add(value)
        return found

    def _mark(self, requests: list[_Request]) -> None:
        backwards = [(request.node, request) for request in requests if request.node]
        for source in dict.fromkeys(value for node, _ in backwards for value in node["Sources"]):
            self._tracked[source] = self._wrap(source, track)
        bounds = {
            name: (low, high)
            for node, _ in backwards
            for name, low, high in zip(*map(node.attrs.get, ("clipped", "clip_min", "clip_max")))
        }
        for value in set().union(*(request.active for request in requests)):
            if value.spec.kind is VarType.LOD_TENSOR_ARRAY:
                continue
            if value.name in bounds:
                low, high = bounds[value.name]
                self._wrap(value, clip_gradient, low=low, high=high)
            if stoppers := [node for node, request in backwards if value.name in request.stopped]:
                gates = [self.gates.setdefault(node, opaque("gate")) for node in stoppers]
                self._wrap(value, gate_gradient, gates)

    def _wrap(self, value: Value, op: Primitive, *more: Any, **attrs: Any) -> Value:
        node = make_node(op, [self._on_tape(value), *more], [value.again()], **attrs)
        self.additions[value].append(node)
        self._marked[value] = node.output
        return node.output

    def _on_tape(self, value: Value) -> Value:
        return self._marked.get(value, value)

    def _off_tape(self, value: Value) -> Value:
        if value not in self._recorded or value.spec.kind is VarType.LOD_TENSOR_ARRAY:
            return value
        if value not in self._detached:
            self._detached[value] = value.again()
            self.additions[value].append(make_node(detach, [value], [self._detached[value]]))
        return self._detached[value]

    def _as_read_by(self, link: Link, value: Value) -> Value:
        taped = value in self._taped_reads.get(link, ())
        return self._on_tape(value) if taped else self._off_tape(value)

    def rewire(self, node: Node) -> None:
        if node.op is backward:
            return
        for carry in node.carries:
            carry.initial = self._as_read_by(carry, carry.initial)
            carry.final = self._as_read_by(carry, carry.final)
        if node.body:
            return
        node.inputs = [
            mapped(argument, self._off_tape)
            if slot.name in node.op.no_grad
            else mapped(argument, lambda value: self._as_read_by(node, value))
            for slot, argument in zip(node.op.inputs, node.inputs)
        ]

    def convert(self, node: Node, later: list[_Request]) -> None:
        """Turn a backward operator into the call that runs the tape."""
        targets, seeds, sources = node.inputs
        grads = node.outputs[0]
        node.op = run_tape
        node.inputs = [
            mapped(targets, self._on_tape),
            mapped(seeds, lambda seed: self._as_read_by(node, seed)),
            mapped(sources, self._tracked.__getitem__),
            self.gates.get(node),
        ]
        node.attrs = {
            "sparse": [grad.spec.kind is VarType.SELECTED_ROWS for grad in grads],
            "keep_tape": bool(later),
            "differentiated": any(request.active.intersection(grads) for request in later),
        }
