"""Makes one operator of a loop over time steps whose body treats each row by itself."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial

from refluid.compiler.autodiff.cells import CellGraph, compile_cell
from refluid.compiler.autodiff.decompositions import DECOMPOSITIONS, attend_by_concat
from refluid.compiler.autodiff.tape import taped_values
from refluid.compiler.builder import building
from refluid.compiler.fusions.attention import ATTENTION
from refluid.compiler.graph import Carry, Graph, Node, Value, make_node, mapped, specs_of, walk
from refluid.compiler.passes.command_buffers import as_function
from refluid.compiler.passes.loops import NEXT, ZERO
from refluid.compiler.pattern import Match, Matcher, Op, Pattern, Var
from refluid.core.interpreter import bind
from refluid.core.signatures import apply_rule
from refluid.ir import SymInt, VarType
from refluid.ops.autodiff.tape import detach, run_tape
from refluid.ops.control_flow.arrays import read_from_array, stack_steps
from refluid.ops.control_flow.blocks import rnn_memory_helper
from refluid.ops.control_flow.rank_tables import array_to_lod_tensor, shrink_rnn_memory
from refluid.ops.control_flow.scan import scan_cell
from refluid.ops.math.basic import assign
from refluid.ops.math.elementwise import elementwise_mul
from refluid.ops.math.linear import fc
from refluid.ops.math.pointwise import flattened, formula_of
from refluid.ops.nn.norms import layer_norm
from refluid.ops.nn.residual_norm import add_layer_norm
from refluid.ops.random.dropout import dropout, ones_beside
from refluid.ops.sequence.row_attention import attend, attended_spans
from refluid.ops.state.storage import with_lod_of
from refluid.ops.tensor.joining import concat, split
from refluid.ops.tensor.slicing import slice_

_COUNT = Op("max_sequence_len", RankTable=Var("table")) | Op(
    "lod_array_length", X=Op("split_steps").named("split")
)
_IN_RANGE = Op("less_than", X=Var("index"), Y=Var("count"))
_STEPS = Op("lod_tensor_to_array", X=Var("whole"), RankTable=Var("table"))
_WRITE = Op("write_to_array", X=Var("item"), I=Var("index"), Out=Var("array")).named("write")
_SHRINK = Op("shrink_rnn_memory", X=Var("whole"), RankTable=Var("table"), I=Var("index"))
_SHRUNK = _SHRINK.named("shrink") | Op("detach", X=_SHRINK)
_FIRST_STATE = Op("write_to_array", X=Var("initial"), I=ZERO, Out=Op("empty_array"))


class _Unfit(Exception):
    """The loop stays as it is."""


def _need(condition: object) -> None:
    if not condition:
        raise _Unfit


def scan_loops(graph: Graph) -> None:
    """The loop stays at hand, for the inputs that the kernel declines and for every error."""
    nodes = list(graph.walk())
    tapes = [position for position, node in enumerate(nodes) if node.op is run_tape]
    if tapes[1:] or not any(node.body and node.body.repeats for node in nodes):
        return
    if tapes and any(node.updates for node in nodes[: tapes[0]]):
        return
    matcher, taped = Matcher(graph, exclusive=False), taped_values(graph)
    matcher.writers = {value: node for node in nodes for value in node.results()}
    for region in graph.regions():
        gathers = {x["X"]: x for x in region if x.op in (array_to_lod_tensor, stack_steps)}
        replacements: dict[Node, list[Node]] = {}
        for node in region:
            if node.body and node.body.repeats and not node.updates:
                try:
                    replacements |= _Loop(node, matcher, taped).replacements(gathers)
                except _Unfit:
                    continue
        region[:] = [new for node in region for new in replacements.get(node, [node])]


class _Loop:
    """Copies the body without its arrays and its counter, typed for any number of rows."""

    def __init__(self, node: Node, matcher: Matcher, taped: set[Value]) -> None:
        assert node.body is not None
        self.node, self.body, self.matcher, self.taped = node, node.body, matcher, taped
        self.carries = {carry.inside: carry for carry in node.carries}
        self.inside = {*self.carries, *(v for x in walk(self.body.nodes) for v in x.results())}
        self.cell, self.rows = CellGraph(), SymInt()
        self.copies: dict[Value, Value] = {}
        self.constant_states: dict[Value, Value] = {}
        # The state in each of a `DynamicRNN`'s memory arrays, and in what is read from one.
        self.memories: dict[Value, Value] = {}
        # What runs once, ahead of the steps.
        self.before: list[Node] = []
        self.dropouts: dict[Node, Value] = {}
        self._find_counter()

    def _match(self, pattern: Pattern, value: Value | None, **known: object) -> Match:
        if (found := self.matcher.first(pattern, value, **known)) is None:
            raise _Unfit
        return found

    def _find_counter(self) -> None:
        _need(self.node["Condition"] in self.carries)
        condition = self.carries.pop(self.node["Condition"])
        test = self._match(_IN_RANGE, condition.final)
        self.index = self._match(NEXT, test["index"])["index"]
        _need(self.index in self.carries and test["count"] not in self.inside)
        counter = self.carries.pop(self.index)
        self._match(ZERO, counter.initial)
        self._match(_IN_RANGE, condition.initial, index=counter.initial, count=test["count"])
        _need(counter.final is test["index"])
        _need(not self.matcher.uses[counter.result] + self.matcher.uses[condition.result])
        count = self._match(_COUNT, test["count"])
        self.table, self.split, self.next = count.get("table"), count.get("split"), counter.final
        self.handled = {self.matcher.writers[each.final] for each in (counter, condition)}

    def replacements(self, gathers: dict[Value, Node]) -> dict[Node, list[Node]]:
        cell, gathered, items = self.cell, [], []
        updates: dict[Value, Value] = {}
        for carry in self.carries.values():
            if gather := gathers.get(carry.result):
                gathered.append(gather)
                items.append(self._output(carry, gather))
            else:
                updates.update([self._memory(carry)])
        attentions = dict(filter(None, map(self._find_attention, self.body.nodes)))
        for node in self.body.nodes:
            _need((node.op.pure or node.op is dropout) and not node.body)
            if node.op.pure and self.inside.isdisjoint(node.reads()):
                self.before.append(node)
                self.inside.difference_update(node.results())
            elif node in attentions:
                self._attend(node, attentions[node])
            elif node not in self.handled:
                self._visit(node)
        for node, factors in self.dropouts.items():
            self._draw(node, factors)
        _need(gathered and cell.inputs and self.copies.keys() >= {*items, *updates.values()})
        # The first of the inputs says how many steps there are, and the others must agree.
        _need(not self.split or set(self.split["X"]) <= set(cell.inputs.values()))
        _need(self.split or not any(value.spec.lod_level for value in cell.states.values()))
        cell.results = [self.copies[item] for item in items]
        cell.updates = [self.copies[updates[x]] if x in updates else x for x in cell.states]
        _need(all(new.spec.shape == x.spec.shape for x, new in zip(cell.states, cell.updates)))

        slots = [list(x.values()) for x in (cell.inputs, cell.states, cell.weights, cell.shared)]
        given, tables = flattened(slots), flattened([self.table])
        moved = set(self.before)
        loop = copy(self.node)
        loop.body = copy(self.body)
        loop.body.nodes = [node for node in self.body.nodes if node not in moved]
        plain = [*self._preparations([loop, *gathered], {*given, *tables}), loop, *gathered]
        outputs = [gather.output for gather in gathered]
        reverse = bool(self.split and self.split.attrs["reverse"])
        compiled = compile_cell(cell, reverse, as_function([given, tables], plain, outputs))
        _need(compiled)
        attrs = {"cell": compiled, "specs": [value.spec for value in outputs]}
        scan = make_node(scan_cell, [*slots, self.table], [outputs], self.node.source, **attrs)
        return {self.node: [*self.before, scan]} | {gather: [] for gather in gathered}

    def _output(self, carry: Carry, gather: Node) -> Value:
        write = self._match(_WRITE, carry.final, index=self.index, array=carry.inside)
        self._match(Op("empty_array"), carry.initial)
        if gather.op is stack_steps:
            _need(self.split and gather.attrs["reverse"] == self.split.attrs["reverse"])
        else:
            _need(gather["RankTable"] is self.table)
        _need(self.matcher.uses[carry.result] == 1)
        self.handled.add(write["write"])
        return write["item"]

    def _memory(self, carry: Carry) -> tuple[Value, Value]:
        """Its state in the cell, and what the body makes the next one."""
        _need(not self.matcher.uses[carry.result])
        if self.split:
            self.copies[carry.inside] = state = self._rows_like(carry.inside)
            self.cell.states[state] = carry.initial
            return state, carry.final
        write = self._match(_WRITE, carry.final, index=self.next, array=carry.inside)
        initial = self._match(_FIRST_STATE, carry.initial)["initial"]
        self.memories[carry.inside] = state = self._rows_like(initial, carry.inside)
        self.cell.states[state] = initial
        self.handled.add(write["write"])
        return state, write["item"]

    def _rows_like(self, value: Value, *others: Value) -> Value:
        shape = value.spec.shape
        _need(1 <= len(shape) <= 2)
        return self._copy(value, [self.rows, *shape[1:]], *others)

    def _copy(self, value: Value, shape: list[int], *others: Value) -> Value:
        spec = value.spec
        _need(spec.kind is VarType.LOD_TENSOR and spec.dtype is VarType.FP32)
        _need(shape and all(size is self.rows or size > 0 for size in shape))
        new = Value(value.name, spec.with_shape(*shape))
        if not self.taped.isdisjoint([value, *others]):
            self.cell.taped.add(new)
        return new

    def _visit(self, node: Node) -> None:
        if node.op is read_from_array:
            _need(node["I"] is self.index)
            self._read(node["X"], node.output)
        elif node.op is shrink_rnn_memory:
            _need(node["I"] is self.index and node["RankTable"] is self.table)
            state = self.memories.get(node["X"])
            self.copies[node.output] = state or self._constant_state(node["X"])
        elif node.op in (assign, rnn_memory_helper, with_lod_of):
            _need(node["X"] in self.copies)
            self.copies[node.output] = self.copies[node["X"]]
        elif node.op is dropout:
            _need(node["X"] in self.copies)
            x = self.copies[node["X"]]
            self.dropouts[node] = x.again()
            self._spell(node, lambda: [bind(elementwise_mul, x, self.dropouts[node])])
        else:
            rows, weights = set(self._row_inputs(node)), node.op.weights
            inputs = [
                mapped(each, partial(self._operand, rows, slot.name in weights))
                for slot, each in zip(node.op.inputs, node.inputs)
            ]
            if node.op in DECOMPOSITIONS:
                self._spell(node, partial(DECOMPOSITIONS[node.op][1], *inputs, **node.attrs))
                return
            self.copies.update((value, self._rows_like(value)) for value in node.results())
            outputs = [mapped(each, self.copies.__getitem__) for each in node.outputs]
            self.cell.nodes.append(Node(node.op, inputs, outputs, node.attrs, node.source))

    def _spell(self, node: Node, build: Callable[[], Sequence[Value]]) -> None:
        """Give the cell other nodes in place of this one."""
        with building([], node.source) as nodes:
            self.copies.update((old, new) for old, new in zip(node.outputs, build()) if old)
        for value in (value for each in nodes for value in each.results()):
            if value.spec.shape[:1] == (-1,):
                value.spec = value.spec.with_shape(self.rows, *value.spec.shape[1:])
        self.cell.nodes += nodes

    def _draw(self, node: Node, factors: Value) -> None:
        """A dropout's factors for all steps. A seed gives each step the same, which is a state."""
        given = self.cell.states if node.attrs["fix_seed"] else self.cell.inputs
        like = next((whole for step, whole in given.items() if step.spec.rank == 2), None)
        _need(like and factors.spec.rank == 2 and not node["Seed"])
        with building(self.before, node.source):
            ones = bind(ones_beside, like, width=factors.spec.shape[1], name=factors.name)
            given[factors] = bind(dropout, ones, **node.attrs)

    def _find_attention(self, node: Node) -> tuple[Node, Match] | None:
        """The nodes that lead to it get no copies, so another reader of theirs keeps the loop."""
        found = self.table and next(ATTENTION.matches_root(node, self.matcher, {}), None)
        if not found:
            return None
        for name in "keys", "values", "like":
            shrunk = self._match(_SHRUNK, found[name], index=self.index, table=self.table)
            _need(shrunk["whole"] not in self.inside)
            found[f"all_{name}"] = shrunk["whole"]
            self.handled.update([shrunk["shrink"], self.matcher.writers[found[name]]])
        self.handled.update(each for each in found.values() if isinstance(each, Node))
        return node, found

    def _attend(self, node: Node, found: Match) -> None:
        names, scores = ("keys", "values", "like"), found["scores"]
        with building(self.before, node.source):
            whole = bind(attended_spans, [found[f"all_{name}"] for name in names], self.table)
        spans = Value(whole.name, whole.spec.with_shape(self.rows, 2))
        self.cell.inputs[spans] = whole
        # The third gives only its LoD, but the loop needs it.
        keys, values, _ = sources = [self._rows_like(found[name]) for name in names]
        self.cell.shared.update(zip(sources, (found[f"all_{name}"] for name in names)))
        _need(found["query"] in self.copies)
        query, shared = self.copies[found["query"]], partial(self._operand, set(), False)
        weight, bias = shared(found["weight"]), mapped(scores["Bias"], shared)
        _need(query.spec.rank == keys.spec.rank == values.spec.rank == 2)
        widths = keys.spec.shape[1], query.spec.shape[1]
        heights = {sum(widths)} if scores.op is fc else set(widths)
        _need(heights == {weight.spec.shape[0]} and weight.spec.shape[1:] == (1,))
        _need(not bias or set(bias.spec.shape) == {1})
        build = attend_by_concat if scores.op is fc else partial(bind, attend)
        self._spell(node, lambda: [build(query, spans, keys, values, weight, bias)])

    def _read(self, array: Value, item: Value) -> None:
        if array in self.memories:
            self.memories[item] = self.memories[array]
            return
        if self.split:
            _need(array in self.split.outputs[0])
            whole = self.split["X"][self.split.outputs[0].index(array)]
            _need(whole.spec.rank > 1)
        else:
            whole = self._match(_STEPS, array, table=self.table)["whole"]
            ranked = self._match(Op("lod_rank_table").named("rank"), self.table)["rank"]
            _need(whole not in self.inside and whole.spec.lod_level <= ranked.attrs["level"] + 1)
        self.copies[item] = self._rows_like(item)
        self.cell.inputs[self.copies[item]] = whole

    def _constant_state(self, value: Value) -> Value:
        """A value from outside that has a row for each sequence."""
        _need(value not in self.inside)
        if value not in self.constant_states:
            self.constant_states[value] = self._rows_like(value)
            self.cell.states[self.constant_states[value]] = value
        return self.constant_states[value]

    def _operand(self, rows: set[Value], is_weight: bool, value: Value) -> Value:
        if value not in rows:
            _need(value not in self.inside)
            new = self._copy(value, list(value.spec.shape))
            (self.cell.weights if is_weight else self.cell.shared)[new] = value
            return new
        _need(not is_weight and (value in self.copies or self.split))
        return self.copies.get(value) or self._constant_state(value)

    def _row_inputs(self, node: Node) -> Iterator[Value]:
        """The inputs that have a row for each row of the results, and that it treats one by one."""
        op, given = node.op, flattened(node.inputs)
        if found := formula_of(op, specs_of(node), node.attrs):
            (rank, *others), (formula, positions) = {x.spec.rank for x in node.results()}, found
            _need(not others)
            # Of the rest, only the LoD is read.
            rest = (x for position, x in enumerate(given) if position not in positions)
            yield from self.inside.intersection(rest)
            for value, view in zip((given[each] for each in positions), formula.inputs):
                aligned = value.spec.rank + view.trailing == rank
                _need(aligned or value not in self.inside)
                if aligned and (value in self.inside or value.spec.shape[0] != 1):
                    yield value
            return
        slots = apply_rule(op.rowwise_rule, specs_of(node), node.attrs) if op.rowwise_rule else []
        if op is detach or _works_along_rows(node):
            slots = [op.inputs[0].name, "Residual"]
        elif op in DECOMPOSITIONS:
            slots = DECOMPOSITIONS[op][0]
        for slot, value in node.slot_inputs():
            if slot.name in slots:
                _need(value.spec.rank == 2 or op is detach)
                yield value

    def _preparations(self, nodes: list[Node], known: set[Value]) -> Iterator[Node]:
        """The nodes that make the arrays and the counter from the `known` values, in order."""
        known.update(self.inside, *(node.results() for node in nodes))
        for value in [value for node in walk(nodes) for value in node.reads()]:
            if value not in known:
                _need(value in self.matcher.writers)
                writer = copy(self.matcher.writers[value])
                _need(writer.op.pure and not writer.body)
                yield from self._preparations([writer], known)
                yield writer


def _works_along_rows(node: Node) -> bool:
    """Whether it cuts, joins or normalizes the columns of matrices."""
    if node.op in (concat, split, slice_):
        axes = node.attrs["axes"] if node.op is slice_ else [node.attrs["axis"]]
        matrices = all(value.spec.rank == 2 for value in node.results())
        return matrices and set(axes) <= {1, -1} and not any(node.inputs[1:])
    return node.op in (layer_norm, add_layer_norm) and node.attrs["begin_norm_axis"] == 1
