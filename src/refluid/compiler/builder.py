"""The interpreter of `bind` that adds typed nodes to a graph."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from refluid.compiler.graph import Node, Value, specs_of, values_in
from refluid.compiler.inference import infer_node
from refluid.core.interpreter import interpreting
from refluid.core.primitive import Primitive
from refluid.ir import OpDesc


class GraphBuilder:
    """Appends to `nodes`. An error in one of them is reported as the `source` operator's."""

    def __init__(self, nodes: list[Node], source: OpDesc | None) -> None:
        self._nodes, self._source = nodes, source

    def __call__(
        self,
        op: Primitive,
        values: Sequence[Any],
        attrs: dict[str, Any],
        out: Mapping[str, Any] | None,
        name: str | None,
    ) -> Any:
        """A value in `out` keeps the type that it has."""
        inputs = [*values, *[None] * (len(op.inputs) - len(values))]
        node, out = Node(op, inputs, [], op.defaults | attrs, self._source), out or {}
        name = name or next((value.name for value in values_in(inputs)), op.name)
        for index, slot in enumerate(op.outputs):
            if slot.name in out:
                node.outputs.append(None)
            elif slot.many:
                node.outputs.append(
                    [Value(name) for _ in op.output_specs(specs_of(node), node.attrs)[index]]
                )
            else:
                node.outputs.append(Value(name))
        infer_node(node)
        node.outputs = [out.get(slot.name, new) for slot, new in zip(op.outputs, node.outputs)]
        self._nodes.append(node)
        return node.outputs[0] if len(node.outputs) == 1 else tuple(node.outputs)


@contextmanager
def building(nodes: list[Node], source: OpDesc | None = None) -> Iterator[list[Node]]:
    """Have `bind` append to a list of nodes."""
    with interpreting(GraphBuilder(nodes, source)):
        yield nodes
