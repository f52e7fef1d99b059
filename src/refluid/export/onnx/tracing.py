"""Runs a graph and notes the shape, type and LoD of each value, inside loops and branches too."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from refluid.compiler import CPU
from refluid.compiler.codegen.errors import explained
from refluid.compiler.codegen.python import generate
from refluid.compiler.graph import Graph, Node, Value, make_node
from refluid.core.primitive import operator
from refluid.core.values import VAR_TYPES, Ragged, TensorArray
from refluid.errors import require
from refluid.ir import LoD
from refluid.ops.control_flow.rank_tables import RankTable

# On generated inputs, a loop that waits for some result need not end.
MAX_ITERATIONS = 10_000
# Operators whose result has the shape, type and LoD of their input, or of one of their branches.
PASS_THROUGH = frozenset({"assign", "private_copy", "scale", "select_input"})


class Observation(NamedTuple):
    """What a value held once. An array is described by its last item."""

    shape: tuple[int, ...]
    dtype: np.dtype
    lod: LoD
    is_list: bool = False


@operator("X ->", internal=True)
def observe(x: Ragged, *, note: Callable[[Ragged], None]) -> None:
    note(x)


class Tracer:
    """Gathers what the runs that succeed show."""

    def __init__(self, graph: Graph, state: Sequence[Ragged]) -> None:
        self._state = state
        self._seen: dict[Value | str, list[Observation]] = defaultdict(list)
        self._current: dict[Value, list[Observation]] = defaultdict(list)
        self._inferred: dict[Value, list[Observation]] = defaultdict(list)
        given = [list(graph.feeds.values()), list(graph.state.values())]
        values = [*given[0], *given[1]]
        values += (value for node in graph.walk() for value in node.results())
        values += (carry.inside for node in graph.walk() for carry in node.carries)
        graph.insert_after(
            {v: [make_node(observe, [v], [], note=partial(self._note, v))] for v in values}
        )
        self._code = generate(given, graph.nodes, graph.fetches, CPU)
        for nodes in graph.regions():
            nodes[:] = [node for node in nodes if node.op is not observe]

    def run(self, feeds: Sequence[Ragged]) -> None:
        self._current.clear()
        try:
            self._code.function()(feeds, self._state)
        except Exception as error:
            raise explained(error, self._code) from None
        for value, seen in self._current.items():
            self._seen[value.name if seen[0].is_list else value] += seen

    def __getitem__(self, value: Value) -> list[Observation]:
        """The versions of an array share their notes, since the first is empty."""
        return (self._seen.get(value) or self._seen.get(value.name, [])) + self._inferred[value]

    def infer_untaken_copies(self, nodes: Sequence[Node]) -> None:
        """Work out what a branch that only copies variables would give, if no run took it."""
        for node in nodes:
            if node.type in PASS_THROUGH:
                sources = node["X"] if node.type == "select_input" else [node["X"]]
                self._inferred[node.output] += (x for v in sources for x in self._inferred[v])
            if not node.body:
                continue
            for carry in node.carries:
                self._inferred[carry.inside] += self._inferred[carry.initial]
            if not node.body.repeats and all(each.type == "assign" for each in node.body.nodes):
                for copy in node.body.nodes:
                    self._inferred[copy.output] += [] if self[copy.output] else self[copy["X"]]
            self.infer_untaken_copies(node.body.nodes)
            for carry in node.carries:
                self._inferred[carry.result] += self._inferred[carry.initial]
                self._inferred[carry.result] += self._inferred[carry.final]

    def _note(self, value: Value, runtime_value: Ragged) -> None:
        if seen := _observe_value(*runtime_value):
            self._current[value].append(seen)
            require(
                len(self._current[value]) <= MAX_ITERATIONS,
                f"a loop passes {MAX_ITERATIONS} iterations",
            )


def _observe_value(runtime_value: object, lod: LoD) -> Observation | None:
    if isinstance(runtime_value, torch.Tensor):
        return Observation(tuple(runtime_value.shape), VAR_TYPES[runtime_value.dtype].numpy, lod)
    if isinstance(runtime_value, RankTable):
        return Observation((runtime_value.sequences.count,), np.dtype("int64"), runtime_value.lod)
    if (
        isinstance(runtime_value, TensorArray)
        and runtime_value
        and (item := _observe_value(*runtime_value[len(runtime_value) - 1]))
    ):
        return item._replace(is_list=True)
    return None
