"""A program, or its plan, as one list of steps to print or to draw."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from refluid.compiler.graph import Graph, Node, Value, values_in
from refluid.ir import ProgramDesc, VarSpec, VarType
from refluid.runtime.inference_model import InferenceModel

_CONDITION_SLOTS = ("Condition", "Cond")


@dataclass(frozen=True)
class Port:
    name: str
    spec: VarSpec
    # A parameter, or something computed from parameters alone.
    stored: bool = False

    @property
    def description(self) -> str:
        spec = self.spec
        if spec.kind not in (VarType.LOD_TENSOR, VarType.SELECTED_ROWS):
            return spec.kind.name.lower()
        return str(spec) if spec.shape else ""


@dataclass(frozen=True)
class Step:
    type: str
    reads: list[Port]
    writes: list[Port]
    # How many loops and branches it is inside.
    depth: int = 0


@dataclass(frozen=True)
class Network:
    inputs: list[Port]
    outputs: list[Port]
    steps: list[Step]
    # What a plan works out once from the parameters.
    prelude: list[Step]


def saved_network(model: InferenceModel) -> Network:
    program = model.program
    inputs, outputs = (_ports(program, 0, names) for names in (model.feeds, model.fetches))
    return Network(inputs, outputs, list(_block_steps(program, 0, 0)), [])


def _ports(program: ProgramDesc, block_idx: int, names: Iterable[str]) -> list[Port]:
    found = ((name, program.find_var(name, block_idx)) for name in names)
    return [Port(n, var.spec, var.persistable) if var else Port(n, VarSpec()) for n, var in found]


def _block_steps(program: ProgramDesc, block_idx: int, depth: int) -> Iterator[Step]:
    ops = [op for op in program.blocks[block_idx].ops if op.type not in ("feed", "fetch")]
    read = {name for _, op in program.walk() for name in op.input_names}
    for op in ops:
        if op.sub_block is None:
            # Scratch outputs, which nothing reads, would crowd out the results.
            written = [name for name in op.output_names if name in read] or op.output_names
            sides = (_ports(program, block_idx, names) for names in (op.input_names, written))
            yield Step(op.type, next(sides), next(sides), depth)
        else:
            # Its other inputs and its outputs repeat those of the operators inside.
            condition = [name for slot in _CONDITION_SLOTS for name in op.inputs.get(slot, [])]
            yield Step(op.type, _ports(program, block_idx, condition), [], depth)
            yield from _block_steps(program, op.sub_block, depth + 1)


def planned_network(graph: Graph) -> Network:
    return _PlanReader(graph).network()


class _PlanReader:
    """Gives each value a name of its own: the second version of `x` is `x#2`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._used = graph.use_counts()
        self._used.update(value for node in graph.prelude for value in node.reads())
        early = (value for node in graph.prelude for value in node.results())
        self._stored = {*graph.state.values(), *early}
        self._versions: Counter[str] = Counter()
        self._named: dict[Value, Port] = {}

    def network(self) -> Network:
        graph = self._graph
        inputs = self._ports(graph.feeds.values())
        prelude, steps = (list(self._steps(nodes, 0)) for nodes in (graph.prelude, graph.nodes))
        return Network(inputs, self._ports(graph.fetches), steps, prelude)

    def _steps(self, nodes: list[Node], depth: int) -> Iterator[Step]:
        for node in nodes:
            reads = self._ports([*values_in(node.inputs), *(c.initial for c in node.carries)])
            results = [value for value in node.results() if self._used[value]]
            if not node.body:
                yield Step(node.type, reads, self._ports(results), depth)
                continue
            yield Step(node.type, reads, self._ports(c.inside for c in node.carries), depth)
            yield from self._steps(node.body.nodes, depth + 1)
            finals = self._ports(carry.final for carry in node.carries)
            yield Step(f"end of {node.type}", finals, self._ports(results), depth)

    def _ports(self, values: Iterable[Value]) -> list[Port]:
        return [self._port(value) for value in values]

    def _port(self, value: Value) -> Port:
        if value not in self._named:
            self._versions[value.name] += 1
            version = self._versions[value.name]
            name = f"{value.name}#{version}" if version > 1 else value.name
            self._named[value] = Port(name, value.spec, value in self._stored)
        return self._named[value]
