"""Turns a graph into an ONNX graph, a node at a time.

Saved models misstate many types and shapes, so these come from runs of the graph. So does the
way that LoD travels: a level that an operator passes on is the same object after it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto

from refluid.compiler import CPU
from refluid.compiler.graph import Body, Carry, Graph, Node, Value, mapped, values_in
from refluid.errors import Unsupported, require
from refluid.export.onnx.converters import CONVERTERS
from refluid.export.onnx.converters.registry import refuse_if
from refluid.export.onnx.examples import lengths_name
from refluid.export.onnx.sequences import OnnxLevel, UnknownLevel
from refluid.export.onnx.symbols import Builder, OnnxValue
from refluid.export.onnx.tracing import PASS_THROUGH, Observation, Tracer

# Operators whose attributes are their whole result, which is stored as a constant.
_LITERALS = frozenset({"assign_value", "fill"})
# The operators that need no converter.
BUILT_IN = _LITERALS | {"while", "conditional_block", "recurrent", "feed", "fetch"}
_RANK_VARIES = "where its rank depends on the batch"


class Translation:
    """Converts every node that it can. `refused` names the others."""

    def __init__(
        self, graph: Graph, weights: dict[str, np.ndarray], seen: Tracer, outputs: Sequence[str]
    ) -> None:
        self.refused: list[str] = []
        # The position of a fetch and the depth of its level, for each output that holds lengths.
        self.output_levels: list[tuple[int, int]] = []
        self._builder = builder = Builder()
        self._seen = seen
        self._uses = graph.use_counts()
        self._symbols: dict[Value, OnnxValue] = {}
        # What branches give in different ranks. Such a value can only be passed on to an output.
        self._any_rank: set[Value] = set()
        fed = {value: builder.symbol(n, seen[value][0].dtype) for n, value in graph.feeds.items()}
        self._inputs = [port for pair in fed.items() for port in self._feed(*pair)]
        self._fed_levels = {level for value in fed for level in self._symbols[value].lod}
        self._outputs = list(zip(graph.fetches, map(builder.unique, outputs)))
        for name, value in graph.state.items():
            refuse_if(
                name not in weights, f"{name!r} is kept between runs, and ONNX keeps no state"
            )
            self._bind(value, builder.constant(weights[name], name=name))
        self._convert_all(graph.nodes)
        for name, value in () if self.refused else graph.writes.items():
            changed = self._symbols[value].name != self._symbols[graph.state[name]].name
            refuse_if(changed, f"each run changes {name!r}, and ONNX keeps no state")

    def finished(self) -> GraphProto:
        """The outputs are the fetches, and then those of their lengths that no input gives."""
        results = [(self._symbols[value], name) for value, name in self._outputs]
        for position, (rows, name) in enumerate(list(results)):
            for depth, level in enumerate(rows.lod[::-1]):
                if level not in self._fed_levels and not isinstance(level, UnknownLevel):
                    port = self._builder.unique(lengths_name(name, depth))
                    results.append((replace(level.lengths, shape=(-1,)), port))
                    self.output_levels.append((position, depth))
        outputs = []
        for result, name in results:
            result.op("Identity")
            self._builder.nodes[-1].output[0] = name
            sizes = [None if size < 0 else size for size in result.shape]
            outputs.append(replace(result, name=name).declaration(sizes))
        return self._builder.graph(self._inputs, outputs)

    def _feed(self, value: Value, rows: OnnxValue) -> list[ValueInfoProto]:
        lengths = []
        for depth in range(len(self._seen[value][0].lod)):
            name = lengths_name(value.name, depth)
            lengths.append(self._builder.symbol(name, "int64"))
            require(
                lengths[-1].name == name, f"the name {name!r} is needed for a LoD, but is taken"
            )
        self._bind(value, replace(rows, lod=tuple(map(OnnxLevel, lengths[::-1]))))
        shape = self._symbols[value].shape
        sizes = [f"{rows.name}_{axis}" if size < 0 else size for axis, size in enumerate(shape)]
        return [
            rows.declaration(sizes),
            *(each.declaration([f"{each.name}_0"]) for each in lengths),
        ]

    def _convert_all(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            try:
                if node.body:
                    self._convert_block(node, node.body)
                else:
                    self._convert(node)
            except Unsupported as case:
                self.refused.append(f"{(node.source or node).type} {case}".strip())
                self._skip(node.results())

    def _convert(self, node: Node) -> None:
        inputs = [mapped(argument, self._symbol) for argument in node.inputs]
        passes = node.type in PASS_THROUGH
        refuse_if(not passes and self._any_rank.intersection(node.reads()), _RANK_VARIES)
        results: Any
        if node.type in _LITERALS:
            results = self._builder.constant(node.op.reference(**node.attrs, device=CPU).numpy())
        elif node.type == "private_copy":
            results = inputs[0]
        elif node.type == "empty_array":
            results = self._placeholder(node.output)
        else:
            refuse_if(node.type not in CONVERTERS, "")
            used = [any(self._uses[v] for v in values_in([each])) for each in node.outputs]
            results = CONVERTERS[node.type](node, inputs, builder=self._builder, used=used)
        for argument, result in zip(node.outputs, results if len(node.outputs) > 1 else [results]):
            many = isinstance(argument, list)
            for value, symbol in zip(argument, result) if many else [(argument, result)]:
                if value and self._uses[value]:
                    self._bind(value, symbol, node.reads(), any_rank=passes)

    def _convert_block(self, node: Node, body: Body) -> None:
        """A loop becomes a Loop, and a branch an If whose else branch changes nothing."""
        refuse_if(not body.repeats and not node.attrs["is_scalar_condition"], "without a condition")
        unseen = any(not self._seen[carry.final] for carry in body.carries)
        refuse_if(unseen, "whose block runs on none of the examples")
        before = [self._symbols.get(c.initial) or self._placeholder(c.final) for c in body.carries]
        condition_value = values_in(node.inputs)[0]

        def enter(symbols: Sequence[OnnxValue]) -> None:
            for carry, symbol, first in zip(body.carries, symbols, before):
                self._carry(body, carry, carry.inside, symbol, first)

        def iteration(*symbols: OnnxValue) -> list[OnnxValue]:
            enter(symbols)
            self._convert_all(body.nodes)
            return [self._symbol(carry.final) for carry in body.carries]

        enter(before)
        condition = self._symbol(condition_value)
        if body.repeats:
            carried = [carry.inside for carry in body.carries]
            refuse_if(condition_value not in carried, "whose condition never changes")
            after = self._builder.loop(iteration, before, carried.index(condition_value))
        else:
            after = self._builder.branch(condition, lambda: iteration(*before), lambda: before)
        for carry, symbol, first in zip(body.carries, after, before):
            inside, final = self._symbols[carry.inside], self._symbols[carry.final]
            moved = first.lod and not first.is_list and final.lod != first.lod
            result = first if final.name == inside.name else symbol
            self._carry(
                body, carry, carry.result, result, replace(first, lod=()) if moved else first
            )
            refuse_if(moved and carry.result not in self._any_rank, "that changes a LoD")

    def _carry(
        self, body: Body, carry: Carry, value: Value, symbol: OnnxValue, first: OnnxValue
    ) -> None:
        seen = [*self._seen[carry.initial], *self._seen[carry.final]]
        self._bind(value, replace(symbol, lod=first.lod), seen=seen, any_rank=not body.repeats)

    def _placeholder(self, like: Value) -> OnnxValue:
        """What a variable holds until it is written."""
        refuse_if(not self._seen[like], "with an array that no example fills")
        shape, dtype, _, is_list = self._seen[like][0]
        if is_list:
            return self._builder.empty_list(dtype)
        return self._builder.full(self._builder.integers(*shape), 0, dtype)

    def _symbol(self, value: Value) -> OnnxValue:
        refuse_if(value not in self._symbols, "")
        return self._symbols[value]

    def _skip(self, results: Iterable[Value]) -> None:
        """Give a refused node placeholder results, so that later nodes are examined too."""
        for value in results:
            for shape, dtype, lod, is_list in self._seen[value][:1]:
                levels = tuple(OnnxLevel(self._builder.symbol("", "int64")) for _ in lod)
                name = self._builder.unique("")
                self._symbols[value] = OnnxValue(self._builder, name, dtype, shape, levels, is_list)

    def _bind(
        self,
        value: Value,
        symbol: OnnxValue,
        sources: Iterable[Value] = (),
        seen: Sequence[Observation] = (),
        any_rank: bool = False,
    ) -> None:
        seen = seen or self._seen[value]
        refuse_if(not seen, "whose result no example gives")
        _, dtype, _, is_list = seen[0]
        ranks = {len(each.shape) for each in seen}
        if symbol.array is not None:
            shape = symbol.array.shape
        elif len(ranks) == 1:
            shape = _static_shape(value, seen)
        else:
            refuse_if(not any_rank, _RANK_VARIES)
            self._any_rank.add(value)
            # ONNX wants a rank for each output.
            shape = (-1,) * max(ranks)
        lod = self._lod(symbol, seen, sources)
        self._symbols[value] = replace(symbol, dtype=dtype, shape=shape, lod=lod, is_list=is_list)

    def _lod(
        self, symbol: OnnxValue, seen: Sequence[Observation], sources: Iterable[Value]
    ) -> tuple[OnnxLevel, ...]:
        """The levels that the symbol came with, or else those that a source passed on."""
        levels = seen[0].lod if all(each.lod for each in seen) else ()
        if seen[0].is_list:
            return tuple(UnknownLevel(self._builder) for _ in levels)
        known: dict[int, OnnxLevel] = {}
        for source in reversed(list(sources)) if levels else ():
            for each in self._seen[source]:
                known.update(zip(map(id, each.lod[::-1]), self._symbols[source].lod[::-1]))
        known.update(zip(map(id, levels[::-1]), symbol.lod[::-1]))
        if symbol.array is not None:
            known = {id(x): OnnxLevel(self._builder.constant(x.lengths)) for x in levels} | known
        return tuple(known.get(id(level)) or UnknownLevel(self._builder) for level in levels)


def _static_shape(value: Value, seen: Sequence[Observation]) -> tuple[int, ...]:
    """A size is fixed if it is declared so and every run bears that out. Rows never are."""
    rank = len(seen[0].shape)
    declared = [*value.spec.shape, *[-1] * rank][:rank]
    if seen[0].lod:
        declared[0] = -1
    sizes = zip(declared, *{each.shape for each in seen})
    return tuple(size if set(found) == {size} else -1 for size, *found in sizes)
