"""Works out which values a gradient passes through."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from refluid.compiler.graph import Carry, Graph, Node, Value, values_in
from refluid.compiler.lowering import lower_so_far
from refluid.ir import ProgramDesc

# What passes a gradient from its outputs to its inputs.
Link = Node | Carry


class GradientFlow:
    """The differentiable links of a graph, to be followed in either direction."""

    def __init__(self, graph: Graph) -> None:
        self.inputs: dict[Link, list[Value]] = {}
        self.outputs: dict[Link, list[Value]] = {}
        self.readers: dict[Value, list[Link]] = defaultdict(list)
        self.writers: dict[Value, list[Link]] = defaultdict(list)
        for node in graph.walk():
            inputs = (v for slot, v in node.slot_inputs() if slot.name not in node.op.no_grad)
            self._add(node, inputs, values_in(node.outputs))
            for carry in node.carries:
                self._add(carry, [carry.initial, carry.final], [carry.inside, carry.result])

    def _add(self, link: Link, inputs: Iterable[Value], outputs: Iterable[Value]) -> None:
        self.inputs[link] = [value for value in inputs if value.spec.dtype.is_floating]
        self.outputs[link] = [value for value in outputs if value.spec.dtype.is_floating]
        for value in self.inputs[link]:
            self.readers[value].append(link)
        for value in self.outputs[link]:
            self.writers[value].append(link)

    def upstream(self, targets: Iterable[Value], stopped: Collection[str]) -> set[Value]:
        return set(_reach(targets, self.writers, self.inputs, stopped))

    def downstream(self, sources: Iterable[Value], stopped: Collection[str]) -> set[Value]:
        return set(_reach(sources, self.readers, self.outputs, stopped))


def _reach(
    starts: Iterable[Value],
    links: dict[Value, list[Link]],
    beyond: dict[Link, list[Value]],
    stopped: Collection[str],
) -> Iterator[Value]:
    pending = list(starts)
    crossed: set[Link] = set()
    while pending:
        value = pending.pop()
        if value.name not in stopped:
            yield value
            for link in links.get(value, ()):
                if link not in crossed:
                    crossed.add(link)
                    pending += beyond[link]


@dataclass(frozen=True)
class Reached:
    """The variables that a gradient reaches, and those of them whose gradient is row-sparse."""

    names: set[str]
    sparse: set[str]


def reached_variables(
    program: ProgramDesc,
    targets: Sequence[str],
    stopped: Collection[str],
    sources: Collection[str] | None = None,
    block_idx: int = 0,
) -> Reached:
    """Follow a gradient from the targets: to the sources, or else as far as it goes."""
    graph = lower_so_far(program, block_idx, targets)
    flow = GradientFlow(graph)
    values = flow.upstream(graph.fetches, stopped)
    if sources is not None:
        values &= flow.downstream((value for value in values if value.name in sources), stopped)

    def only_looked_up(table: Value) -> bool:
        used = [link for link in flow.readers[table] if values.intersection(flow.outputs[link])]
        return bool(used) and all(_is_sparse_lookup(link, table) for link in used)

    sparse = {name for name, value in graph.state.items() if only_looked_up(value)}
    return Reached({value.name for value in values}, sparse)


def _is_sparse_lookup(link: Link, table: Value) -> bool:
    if not (isinstance(link, Node) and link.attrs.get("is_sparse")):
        return False
    slots = [slot.name for slot, value in zip(link.op.inputs, link.inputs) if value is table]
    return slots in (["W"], ["Weight"])
