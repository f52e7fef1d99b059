"""A program, or its plan, as one list of steps to print or to draw."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from refluid.compiler.graph import Graph, Node, Value, values_in
from refluid.core.primitive import Primitive
from refluid.formats.limits import shortened
from refluid.inspecting.attributes import default_attrs, meaningful_attrs
from refluid.ir import ProgramDesc, VarSpec, VarType
from refluid.ops import REGISTRY
from refluid.runtime.inference_model import InferenceModel

_CONDITION_SLOTS = ("Condition", "Cond")


@dataclass(frozen=True)
class VarSummary:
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
class OpSummary:
    type: str
    reads: list[VarSummary]
    writes: list[VarSummary]
    # How many loops and branches it is inside.
    depth: int = 0
    attrs: dict[str, Any] = field(default_factory=dict)
    at_default: frozenset[str] = frozenset()

    @property
    def settings(self) -> list[str]:
        """The attributes that a reader could not take for granted."""
        changed = (name for name in self.attrs if name not in self.at_default)
        return [f"{name}={shortened(repr(self.attrs[name]), 80)}" for name in changed]


@dataclass(frozen=True)
class ModelSummary:
    inputs: list[VarSummary]
    outputs: list[VarSummary]
    steps: list[OpSummary]
    # What a plan works out once from the parameters.
    prelude: list[OpSummary]


def _attrs(op: Primitive | None, attrs: Mapping[str, Any]) -> tuple[dict[str, Any], frozenset[str]]:
    shown = meaningful_attrs(op, attrs)
    return shown, default_attrs(op, shown)


def summarize_model(model: InferenceModel) -> ModelSummary:
    program = model.program
    inputs, outputs = (_summarize_vars(program, 0, names) for names in (model.feeds, model.fetches))
    return ModelSummary(inputs, outputs, list(_summarize_block(program, 0, 0)), [])


def _summarize_vars(program: ProgramDesc, block_idx: int, names: Iterable[str]) -> list[VarSummary]:
    found = ((name, program.find_var(name, block_idx)) for name in names)
    return [
        VarSummary(n, var.spec, var.persistable) if var else VarSummary(n, VarSpec())
        for n, var in found
    ]


def _summarize_block(program: ProgramDesc, block_idx: int, depth: int) -> Iterator[OpSummary]:
    ops = [op for op in program.blocks[block_idx].ops if op.type not in ("feed", "fetch")]
    read = {name for _, op in program.walk() for name in op.input_names}
    for op in ops:
        if op.sub_block is None:
            # Scratch outputs, which nothing reads, would crowd out the results.
            written = [name for name in op.output_names if name in read] or op.output_names
            sides = (
                _summarize_vars(program, block_idx, names) for names in (op.input_names, written)
            )
            attrs = _attrs(REGISTRY.get(op.type), op.attrs)
            yield OpSummary(op.type, next(sides), next(sides), depth, *attrs)
        else:
            # Its other inputs and its outputs repeat those of the operators inside.
            condition = [name for slot in _CONDITION_SLOTS for name in op.inputs.get(slot, [])]
            yield OpSummary(op.type, _summarize_vars(program, block_idx, condition), [], depth)
            yield from _summarize_block(program, op.sub_block, depth + 1)


def summarize_plan(graph: Graph) -> ModelSummary:
    return _PlanReader(graph).summary()


class _PlanReader:
    """Gives each value a name of its own: the second version of `x` is `x#2`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._used = graph.use_counts()
        self._used.update(value for node in graph.prelude for value in node.reads())
        early = (value for node in graph.prelude for value in node.results())
        self._stored = {*graph.state.values(), *early}
        self._versions: Counter[str] = Counter()
        self._named: dict[Value, VarSummary] = {}

    def summary(self) -> ModelSummary:
        graph = self._graph
        inputs = self._summarize_vars(graph.feeds.values())
        prelude, steps = (list(self._steps(nodes, 0)) for nodes in (graph.prelude, graph.nodes))
        return ModelSummary(inputs, self._summarize_vars(graph.fetches), steps, prelude)

    def _steps(self, nodes: list[Node], depth: int) -> Iterator[OpSummary]:
        for node in nodes:
            reads = self._summarize_vars(
                [*values_in(node.inputs), *(c.initial for c in node.carries)]
            )
            results = [value for value in node.results() if self._used[value]]
            if not node.body:
                attrs = _attrs(node.op, node.attrs)
                yield OpSummary(node.type, reads, self._summarize_vars(results), depth, *attrs)
                continue
            yield OpSummary(
                node.type, reads, self._summarize_vars(c.inside for c in node.carries), depth
            )
            yield from self._steps(node.body.nodes, depth + 1)
            finals = self._summarize_vars(carry.final for carry in node.carries)
            yield OpSummary(f"end of {node.type}", finals, self._summarize_vars(results), depth)

    def _summarize_vars(self, values: Iterable[Value]) -> list[VarSummary]:
        return [self._port(value) for value in values]

    def _port(self, value: Value) -> VarSummary:
        if value not in self._named:
            self._versions[value.name] += 1
            version = self._versions[value.name]
            name = f"{value.name}#{version}" if version > 1 else value.name
            self._named[value] = VarSummary(name, value.spec, value in self._stored)
        return self._named[value]
