"""Turns a graph into an ONNX graph, a node at a time.

Saved models misstate many types and shapes, so these come from runs of the graph. So does the
way that LoD travels: a level that an operator passes on is the same object after it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from onnx import GraphProto, ValueInfoProto

from refluid.compiler import CPU, Held
from refluid.compiler.codegen import generate
from refluid.compiler.graph import Graph, Node, Value, mapped, values_in
from refluid.errors import Unsupported, require
from refluid.export.converters import CONVERTERS
from refluid.export.converters.table import refuse_if
from refluid.export.examples import lengths_name
from refluid.export.sequences import Sequences
from refluid.export.symbols import Builder, Symbol
from refluid.ir import LoD
from refluid.ops.values import VAR_TYPES

# Operators whose attributes are their whole result, which is stored as a constant.
LITERALS = frozenset({"assign_value", "fill"})


class Seen(NamedTuple):
    """What a value held in one run."""

    shape: tuple[int, ...]
    dtype: np.dtype
    lod: LoD


def trace(graph: Graph, feeds: Sequence[Held], state: Sequence[Held]) -> dict[Value, Seen]:
    given = [list(graph.feeds.values()), list(graph.state.values())]
    values = [*given[0], *given[1], *(value for node in graph.nodes for value in node.results())]
    results = generate(given, graph.nodes, values, CPU).function(())(feeds, state)
    return {
        value: Seen(tuple(held.shape), VAR_TYPES[held.dtype].numpy, lod)
        for value, (held, lod) in zip(values, results)
        if isinstance(held, torch.Tensor)
    }


class Translation:
    """Converts every node that it can. `refused` names the others."""

    def __init__(
        self, graph: Graph, weights: dict[str, np.ndarray], traces: list[dict[Value, Seen]]
    ) -> None:
        self.refused: list[str] = []
        self._builder = builder = Builder()
        self._traces = traces
        self._uses = graph.use_counts()
        self._symbols: dict[Value, Symbol] = {}
        # By the identity of each level in the first trace.
        self._levels: dict[int, Sequences] = {}
        fed = {value: builder.symbol(n, self._dtype(value)) for n, value in graph.feeds.items()}
        self._inputs = [port for pair in fed.items() for port in self._feed(*pair)]
        self._outputs = [(v, builder.symbol(v.name, self._dtype(v))) for v in graph.fetches]
        for name, value in graph.state.items():
            self._bind(value, builder.constant(weights[name], name=name))
        for node in graph.nodes:
            try:
                self._convert(node)
            except Unsupported as case:
                self.refused.append(f"{(node.source or node).type} {case}".strip())
                self._skip(node)
        for name, value in graph.writes.items():
            if (
                not self.refused
                and self._symbols[value].name != self._symbols[graph.state[name]].name
            ):
                raise Unsupported(f"each run changes {name!r}, and an ONNX model keeps no state")

    def finished(self) -> GraphProto:
        outputs = []
        for value, port in self._outputs:
            result = self._symbols[value]
            result.op("Identity")
            self._builder.nodes[-1].output[0] = port.name
            outputs.append(port.declaration([None if size < 0 else size for size in result.shape]))
        return self._builder.graph(self._inputs, outputs)

    def _feed(self, value: Value, rows: Symbol) -> list[ValueInfoProto]:
        lengths = []
        for depth in range(len(self._traces[0][value].lod)):
            name = lengths_name(value.name, depth)
            lengths.append(self._builder.symbol(name, "int64"))
            require(
                lengths[-1].name == name, f"the name {name!r} is needed for a LoD, but is taken"
            )
        self._bind(value, replace(rows, lod=tuple(map(Sequences, lengths[::-1]))))
        shape = self._symbols[value].shape
        sizes = [f"{rows.name}_{axis}" if size < 0 else size for axis, size in enumerate(shape)]
        return [
            rows.declaration(sizes),
            *(each.declaration([f"{each.name}_0"]) for each in lengths),
        ]

    def _convert(self, node: Node) -> None:
        # What has no symbol is not a tensor, but an array of them or a rank table.
        refuse_if(any(value not in self._symbols for value in node.reads()), "")
        symbol_of: Any = self._symbols.__getitem__
        inputs = [mapped(argument, symbol_of) for argument in node.inputs]
        results: Any
        if node.type in LITERALS:
            results = self._builder.constant(node.op.function(**node.attrs, device=CPU).numpy())
        elif node.type == "private_copy":
            results = inputs[0]
        else:
            refuse_if(node.type not in CONVERTERS, "")
            used = [any(self._uses[v] for v in values_in([each])) for each in node.outputs]
            results = CONVERTERS[node.type](node, inputs, builder=self._builder, used=used)
        for argument, result in zip(node.outputs, results if len(node.outputs) > 1 else [results]):
            many = isinstance(argument, list)
            for value, symbol in zip(argument, result) if many else [(argument, result)]:
                if value and self._uses[value]:
                    self._bind(value, symbol)

    def _skip(self, node: Node) -> None:
        """Stand in for a refused node's results, so that the nodes after it are examined too."""
        for value in node.results():
            with suppress(KeyError):
                seen = self._traces[0][value]
                lod = tuple(Sequences(self._builder.symbol("", "int64")) for _ in seen.lod)
                self._bind(value, replace(self._builder.symbol("", seen.dtype), lod=lod))

    def _dtype(self, value: Value) -> np.dtype:
        return self._traces[0][value].dtype

    def _bind(self, value: Value, symbol: Symbol) -> None:
        seen = [each[value] for each in self._traces]
        levels = seen[0].lod if all(each.lod for each in seen) else ()
        for level, sequences in zip(levels[::-1], symbol.lod[::-1]):
            self._levels.setdefault(id(level), sequences)
        for level in levels:
            if id(level) not in self._levels:
                refuse_if(symbol.array is None, "where it changes the LoD")
                self._levels[id(level)] = Sequences(self._builder.constant(level.lengths))
        lod = tuple(self._levels[id(level)] for level in levels)
        shape = _fixed_sizes(value, seen) if symbol.array is None else symbol.array.shape
        self._symbols[value] = replace(symbol, dtype=seen[0].dtype, shape=shape, lod=lod)


def _fixed_sizes(value: Value, seen: list[Seen]) -> tuple[int, ...]:
    """A size is fixed if it is declared so and every run bears that out. Rows never are."""
    rank = len(seen[0].shape)
    refuse_if(any(len(each.shape) != rank for each in seen), "where its rank depends on the batch")
    declared = [*value.spec.shape, *[-1] * rank][:rank]
    if seen[0].lod:
        declared[0] = -1
    sizes = zip(declared, *(each.shape for each in seen))
    return tuple(size if set(found) == {size} else -1 for size, *found in sizes)
