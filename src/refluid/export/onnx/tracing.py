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
from refluid.compiler.graph import Graph, Value, make_node
from refluid.core.primitive import operator
from refluid.core.values import VAR_TYPES, Ragged, TensorArray
from refluid.errors import require
from refluid.ir import LoD
from refluid.ops.control_flow.rank_tables import RankTable

# On generated inputs, a loop that waits for some result need not end.
MOST_TURNS = 10_000


class Seen(NamedTuple):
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
        self._seen: dict[Value | str, list[Seen]] = defaultdict(list)
        self._current: dict[Value, list[Seen]] = defaultdict(list)
        given = [list(graph.feeds.values()), list(graph.state.values())]
        values = [*given[0], *given[1]]
        values += (value for node in graph.walk() for value in node.results())
        values += (carry.inside for node in graph.walk() for carry in node.carries)
        graph.insert_after(
            {v: [make_node("observe", [v], [], note=partial(self._note, v))] for v in values}
        )
        self._routine = generate(given, graph.nodes, graph.fetches, CPU)
        for nodes in graph.regions():
            nodes[:] = [node for node in nodes if node.type != "observe"]

    def run(self, feeds: Sequence[Ragged]) -> None:
        self._current.clear()
        try:
            self._routine.function()(feeds, self._state)
        except Exception as error:
            raise explained(error, self._routine) from None
        for value, seen in self._current.items():
            self._seen[value.name if seen[0].is_list else value] += seen

    def __getitem__(self, value: Value) -> list[Seen]:
        """The versions of an array share their notes, since the first is empty."""
        return self._seen.get(value) or self._seen.get(value.name, [])

    def _note(self, value: Value, held: Ragged) -> None:
        if seen := _described(*held):
            self._current[value].append(seen)
            require(len(self._current[value]) <= MOST_TURNS, f"a loop passes {MOST_TURNS} turns")


def _described(held: object, lod: LoD) -> Seen | None:
    if isinstance(held, torch.Tensor):
        return Seen(tuple(held.shape), VAR_TYPES[held.dtype].numpy, lod)
    if isinstance(held, RankTable):
        return Seen((held.sequences.count,), np.dtype("int64"), held.lod)
    if isinstance(held, TensorArray) and held and (item := _described(*held[len(held) - 1])):
        return item._replace(is_list=True)
    return None
