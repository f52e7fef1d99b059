"""Takes out of a loop over time steps the work that does not depend on its memories.

One matmul over all the rows of a batch is several times faster than one for each step.
"""

from refluid.compiler.builder import building
from refluid.compiler.graph import Carry, Graph, Node, Value, mapped, specs_of, walk
from refluid.compiler.pattern import Match, Matcher, Op, Var
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag
from refluid.core.signatures import apply_rule
from refluid.ops.control_flow.arrays import array_of, read_from_array, write_to_array
from refluid.ops.control_flow.rank_tables import (
    array_to_lod_tensor,
    lod_tensor_to_array,
    trim_to_table,
)
from refluid.ops.state.storage import empty_array, with_lod_of

_STEPS = Op("lod_tensor_to_array", X=Var("whole"), RankTable=Var("table")).named("split")
_STEP_INPUT = Op("read_from_array", X=_STEPS, I=Var("index"))
_STEP_OUTPUT = Op("write_to_array", X=Var("item"), I=Var("index"), Out=Var("array")).named("write")
ZERO = Op("fill_constant", ValueTensor=None, value=0, str_value=lambda text: not float(text or 0))
NEXT = Op("increment", X=Var("index"), step=1)
_IN_RANGE = Op("less_than", X=Var("count"), Y=Op("max_sequence_len", RankTable=Var("table")))


def hoist_from_loops(graph: Graph) -> None:
    """Work on step inputs moves before the loop, and work that only feeds outputs after it."""
    if not any(node.body for node in graph.nodes):
        return
    matcher = Matcher(graph, exclusive=False)
    matcher.writers = {value: node for node in graph.walk() for value in node.results()}
    for region in graph.regions():
        gathers = _gathers(region)
        # Where one node of the region turns into several.
        expanded: dict[Node, list[Node]] = {}
        for node in region:
            if node.body and node.body.repeats and not node.updates:
                loop = _Loop(node, matcher)
                loop.hoist_inputs()
                for carry in list(node.carries):
                    if gather := gathers.get(carry.result):
                        expanded[gather] = loop.sink_output(carry, gather)
                expanded[node] = [*loop.before, node]
        region[:] = [each for node in region for each in expanded.get(node, [node])]


def _gathers(region: list[Node]) -> dict[Value, Node]:
    """The nodes that turn arrays of steps back into sequences, before any weight is updated."""
    found = {}
    for node in region:
        if node.updates:
            break
        if node.op is array_to_lod_tensor:
            found[node["X"]] = node
    return found


def _bind_on(node: Node, wholes: dict[Value, Value], output: Value | None = None) -> Value:
    inputs = (mapped(each, lambda value: wholes.get(value, value)) for each in node.inputs)
    return bind(
        node.op, *inputs, out={node.op.outputs[0].name: output} if output else None, **node.attrs
    )


class _Loop:
    def __init__(self, node: Node, matcher: Matcher) -> None:
        assert node.body is not None
        self.node, self.body, self.matcher, self.uses = node, node.body, matcher, matcher.uses
        self.inside = {carry.inside for carry in node.carries}
        self.inside.update(value for each in walk(node.body.nodes) for value in each.results())
        self.own_nodes = set(node.body.nodes)
        # New nodes that must run ahead of the loop.
        self.before: list[Node] = []
        self.trimmed: set[tuple[Value, Value]] = set()

    def _row_inputs(self, node: Node | None) -> list[Value]:
        """The inputs of a row-wise node that hold rows, if the others are the same at each step."""
        if node is None or node not in self.own_nodes:
            return []
        slots = ["X"] if Tag.POINTWISE in node.op.tags else []
        if node.op.rowwise_rule:
            slots = list(apply_rule(node.op.rowwise_rule, specs_of(node), node.attrs))
        rows = [value for slot, value in node.slot_inputs() if slot.name in slots]
        others = (value for node_slot, value in node.slot_inputs() if node_slot.name not in slots)
        return [] if self.inside.intersection(others) else rows

    def _visits_every_step(self, table: Value, index: Value) -> bool:
        """Whether the loop is `for index in range(max_sequence_len(table))`."""
        carries = {carry.inside: carry for carry in self.body.carries}
        counter, condition = carries.get(index), carries.get(self.node["Condition"])
        if not (counter and condition):
            return False
        return all(
            self.matcher.first(pattern, value, table=table, index=index, count=count)
            for pattern, value, count in [
                (ZERO, counter.initial, None),
                (NEXT, counter.final, None),
                (_IN_RANGE, condition.initial, counter.initial),
                (_IN_RANGE, condition.final, counter.final),
            ]
        )

    def _reached_rows(self, step: Match) -> Value:
        """A step input may have longer sequences than the one that decides the steps."""
        whole, table = step["whole"], step["table"]
        decides = self.matcher.first(Op("lod_rank_table", X=Var("whole")), table, whole=whole)
        return (
            whole
            if decides or (whole, table) in self.trimmed
            else bind(trim_to_table, whole, table)
        )

    def hoist_inputs(self) -> None:
        """Replace each function of step inputs by a step input."""
        for position, node in enumerate(self.body.nodes):
            rows = self._row_inputs(node)
            found = filter(None, (self.matcher.first(_STEP_INPUT, value) for value in rows))
            steps = [step for step in found if step["split"].output not in self.inside]
            places = {(step["table"], step["index"]) for step in steps}
            if len(places) != 1 or len(steps) != len(rows):
                continue
            ((table, index),) = places
            if not self._visits_every_step(table, index):
                continue
            with building(self.before, node.source):
                whole = _bind_on(node, dict(zip(rows, map(self._reached_rows, steps))))
                array = bind(lod_tensor_to_array, whole, table)
            with building([], node.source) as read:
                bind(read_from_array, array, index, out={"Out": node.output})
            self.body.nodes[position] = read[0]
            self.trimmed.add((whole, table))
            self.matcher.writers |= {array: self.before[-1], node.output: read[0]}

    def _operands(self, value: Value) -> list[Value]:
        """The rows that a value is a row-wise function of, if nothing else needs it."""
        return self._row_inputs(self.matcher.writers.get(value)) if self.uses[value] == 1 else []

    def sink_output(self, carry: Carry, gather: Node) -> list[Node]:
        """Gather a row-wise node's inputs in place of its result.."""
        step = self.matcher.first(_STEP_OUTPUT, carry.final, array=carry.inside)
        if not (
            step
            and step["write"] in self.own_nodes
            and self.matcher.first(Op("empty_array").named("empty"), carry.initial)
            and all(self.uses[value] == 1 for value in (carry.inside, carry.final, carry.result))
        ):
            return [gather]
        lod_source = step["item"]
        while operands := self._operands(lod_source):
            lod_source = operands[0]
        after: list[Node] = []

        def gathered(value: Value, output: Value | None = None) -> Value:
            if operands := self._operands(value):
                wholes, node = (
                    {each: gathered(each) for each in operands},
                    self.matcher.writers[value],
                )
                with building(after, node.source):
                    return _bind_on(node, wholes, output)
            items = array_of(value.spec.with_shape(*map(int, value.spec.shape)))
            inside, result = Value(value.name, items), Value(value.name, items)
            with building(self.before):
                empty = bind(empty_array, name=value.name, items=items)
            with building(self.body.nodes, step["write"].source):
                # A step's LoD says which of its rows belong to which sequence.
                item = value if value is lod_source else bind(with_lod_of, value, lod_source)
                final = bind(write_to_array, item, step["index"], inside)
            self.body.carries.append(Carry(empty, inside, final, result))
            with building(after, gather.source):
                return bind(
                    array_to_lod_tensor,
                    result,
                    gather["RankTable"],
                    out={"Out": output} if output else None,
                )

        gathered(step["item"], gather.output)
        return after
