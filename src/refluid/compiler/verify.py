"""Checks that a graph is well formed. The tests run it after every pass."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from refluid.compiler.graph import Graph, Node, Value, mapped, values_in
from refluid.compiler.inference import infer_node
from refluid.core.shapes import shapes_fit
from refluid.ir import SymInt, VarSpec, VarType


class InvalidGraph(AssertionError):
    """A pass has a bug."""


def verify(graph: Graph) -> None:
    """Each value is written once, before it is read, and has the type that its operator gives."""
    inputs = [*graph.feeds.values(), *graph.state.values(), *graph.unset, graph.transaction]
    _Verifier().region([*graph.prelude, *graph.nodes], inputs, graph.results())


def _require(holds: object, subject: Node | Value, fault: str) -> None:
    if not holds:
        raise InvalidGraph(
            f"{subject.type if isinstance(subject, Node) else subject.name}: {fault}"
        )


def _types_fit(first: VarSpec, second: VarSpec) -> bool:
    """Whether a value could have both. Whether it is sparse is not settled until it runs."""
    kinds = {
        VarType.LOD_TENSOR if s.kind is VarType.SELECTED_ROWS else s.kind for s in (first, second)
    }
    if len(kinds) > 1 or not (first.shape and second.shape):
        return len(kinds) == 1
    return first.dtype is second.dtype and shapes_fit(first.shape, second.shape)


class _Verifier:
    def __init__(self) -> None:
        self._written: set[Value] = set()
        self._visible: set[Value] = set()

    def region(
        self, nodes: Sequence[Node], inputs: Sequence[Value], outputs: Iterable[Value]
    ) -> None:
        self._write(inputs)
        for node in nodes:
            carries = node.carries
            self._read(carry.initial for carry in carries)
            if node.body:
                # A loop's condition is one of the values that it carries.
                read = values_in(node.inputs)
                self._read(v for v in read if not any(v is carry.inside for carry in carries))
                self.region(
                    node.body.nodes, [c.inside for c in carries], (c.final for c in carries)
                )
            else:
                self._read(values_in(node.inputs))
            self._check_node(node)
            self._write(node.results())
        self._read(outputs)
        self._visible.difference_update(inputs, *(node.results() for node in nodes))

    def _read(self, values: Iterable[Value]) -> None:
        for value in values:
            _require(value in self._visible, value, "is read where it has not been written")

    def _write(self, values: Iterable[Value]) -> None:
        for value in values:
            _require(value not in self._written, value, "is written twice")
            named = all(size >= 0 or isinstance(size, SymInt) for size in value.spec.shape)
            is_array = value.spec.kind is VarType.LOD_TENSOR_ARRAY
            _require(named or is_array, value, "has an unknown size without a symbol")
            self._written.add(value)
            self._visible.add(value)

    def _check_node(self, node: Node) -> None:
        op = node.op
        for slots, arguments in (op.inputs, node.inputs), (op.outputs, node.outputs):
            _require(len(slots) == len(arguments), node, "has the wrong number of slots")
            for slot, argument in zip(slots, arguments):
                fits = argument is None or isinstance(argument, list) == slot.many
                _require(fits, node, f"{slot.name} mixes up one value and a list")
        for slot, argument in zip(op.inputs, node.inputs):
            _require(argument is not None or slot.optional, node, f"{slot.name} is empty")
        known = {attribute.parameter for attribute in op.attributes.values()}
        _require(node.attrs.keys() == known, node, "does not have its operator's attributes")
        for carry in node.carries:
            fit = (
                _types_fit(carry.inside.spec, each.spec) for each in (carry.initial, carry.final)
            )
            _require(
                all(fit) or not node.body or not node.body.repeats,
                carry.inside,
                "changes its type in a loop",
            )
        _require(op.infer or not op.outputs, node, "has no shape rule")
        twin = replace(node, outputs=[mapped(each, Value.again) for each in node.outputs])
        infer_node(twin)
        for value, inferred in zip(values_in(node.outputs), values_in(twin.outputs)):
            fault = f"gives {inferred.spec}, but {value.name} is {value.spec}"
            _require(_types_fit(value.spec, inferred.spec), node, fault)
