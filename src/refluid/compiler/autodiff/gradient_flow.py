"""Works out which values a gradient passes through."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse

from refluid.compiler.graph import Carry, Graph, Node, Value, values_in
from refluid.compiler.lowering.operators import lower_so_far
from refluid.ir import ProgramDesc
from refluid.ops.math.basic import cast

# What passes a gradient from its outputs to its inputs.
Link = Node | Carry
# A link with its differentiable inputs and its outputs.
Ends = tuple[Link, list[Value], list[Value]]


class GradientFlow:
    """The differentiable links of a graph, to be followed in either direction."""

    def __init__(self, graph: Graph, through_integers: bool = True) -> None:
        self.inputs: dict[Link, list[Value]] = {}
        self.outputs: dict[Link, list[Value]] = {}
        self.readers: dict[Value, list[Link]] = defaultdict(list)
        self.writers: dict[Value, list[Link]] = defaultdict(list)
        # The integers that come of a cast of floats, and that a cast turns into floats again.
        self.integers: set[Value] = set()
        links = list(_links(graph))
        for link, inputs, outputs in links:
            self._add(link, filter(_is_floating, inputs), filter(_is_floating, outputs))
        casts = [link for link, _, _ in links if isinstance(link, Node) and link.op is cast]
        narrowed = [cast.output for cast in casts if self.inputs[cast] and not self.outputs[cast]]
        widened = [cast["X"] for cast in casts if self.outputs[cast] and not self.inputs[cast]]
        if through_integers and narrowed and widened:
            self._add_integers(links, narrowed, widened)

    def _add(self, link: Link, inputs: Iterable[Value], outputs: Iterable[Value]) -> None:
        self.inputs.setdefault(link, [])
        self.outputs.setdefault(link, [])
        for value in inputs:
            self.inputs[link].append(value)
            self.readers[value].append(link)
        for value in outputs:
            self.outputs[link].append(value)
            self.writers[value].append(link)

    def _add_integers(self, links: list[Ends], narrowed: list[Value], widened: list[Value]) -> None:
        whole = GradientFlow(Graph())
        for ends in links:
            whole._add(*_integer_ends(*ends))
        self.integers = whole.downstream(narrowed, ()) & whole.upstream(widened, ())
        for link, inputs in whole.inputs.items():
            on_path = self.integers.__contains__
            self._add(link, filter(on_path, inputs), filter(on_path, whole.outputs[link]))

    def upstream(self, targets: Iterable[Value], stopped: Collection[str]) -> set[Value]:
        return set(_reach(targets, self.writers, self.inputs, stopped))

    def downstream(self, sources: Iterable[Value], stopped: Collection[str]) -> set[Value]:
        return set(_reach(sources, self.readers, self.outputs, stopped))


def _is_floating(value: Value) -> bool:
    return value.spec.dtype.is_floating


def _links(graph: Graph) -> Iterator[Ends]:
    for node in graph.walk():
        inputs = [value for slot, value in node.slot_inputs() if slot.name not in node.op.no_grad]
        yield node, inputs, list(values_in(node.outputs))
        for carry in node.carries:
            yield carry, [carry.initial, carry.final], [carry.inside, carry.result]


def _integer_ends(link: Link, inputs: list[Value], outputs: list[Value]) -> Ends:
    """Integers pass a gradient where they are the data, and not where they are indices or sizes."""
    if isinstance(link, Node) and link.op is not cast:
        outputs = list(values_in(link.outputs[:1]))
        if not link.op.pure or len({value.spec.dtype for value in inputs + outputs}) > 1:
            return link, [], []
    return link, list(filterfalse(_is_floating, inputs)), list(filterfalse(_is_floating, outputs))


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
    return Reached({value.name for value in values - flow.integers}, sparse)


def _is_sparse_lookup(link: Link, table: Value) -> bool:
    if not (isinstance(link, Node) and link.attrs.get("is_sparse")):
        return False
    slots = [slot.name for slot, value in zip(link.op.inputs, link.inputs) if value is table]
    return slots in (["W"], ["Weight"])
