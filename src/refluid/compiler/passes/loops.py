"""Takes out of a loop over time steps the work that does not depend on its memories.

One product over all the rows of a batch is several times faster than one for each step.
"""

from collections import Counter
from dataclasses import replace

from refluid.compiler.graph import Carry, Graph, Node, Value, make_node, mapped, values_in, walk
from refluid.ir import VarType

# Operators that treat each row apart, with the slots that hold those rows.
_ROW_SLOTS = {
    "cross_entropy": ("X", "Label"),
    "cross_entropy2": ("X", "Label"),
    "elementwise_add": ("X",),
    "fc": ("Input",),
    "lookup_table": ("Ids",),
    "lookup_table_v2": ("Ids",),
    "relu": ("X",),
    "scale": ("X",),
    "sigmoid": ("X",),
    "softmax": ("X",),
    "sum": ("X",),
    "tanh": ("X",),
}


def hoist_from_loops(graph: Graph) -> None:
    """Work on step inputs moves before the loop, and work that only feeds outputs after it."""
    writers = {value: node for node in graph.walk() for value in node.results()}
    uses = graph.use_counts()
    for region in graph.regions():
        gatherers = _gatherers(region)
        # Where one node of the region turns into several.
        expanded: dict[Node, list[Node]] = {}
        for node in region:
            if node.body and node.body.repeats and not node.updates:
                loop = _Loop(node, writers, uses)
                loop.hoist_inputs()
                for carry in list(node.carries):
                    if gatherer := gatherers.get(carry.result):
                        expanded[gatherer] = loop.sink_output(carry, gatherer)
                expanded[node] = [*loop.before, node]
        region[:] = [each for node in region for each in expanded.get(node, [node])]


def _gatherers(region: list[Node]) -> dict[Value, Node]:
    """The nodes that turn arrays of steps back into sequences, before any weight is updated."""
    found = {}
    for node in region:
        if node.updates:
            break
        if node.type == "array_to_lod_tensor":
            found[node.inputs[0]] = node
    return found


def _array_like(value: Value) -> Value:
    return Value(value.name, replace(value.spec, kind=VarType.LOD_TENSOR_ARRAY))


def _applied(node: Node, replacements: dict[Value, Value], output: Value) -> Node:
    inputs = [mapped(each, lambda value: replacements.get(value, value)) for each in node.inputs]
    return Node(node.op, inputs, [output], node.attrs, node.source)


class _Loop:
    def __init__(self, node: Node, writers: dict[Value, Node], uses: Counter[Value]) -> None:
        assert node.body is not None
        self.node, self.body, self.writers, self.uses = node, node.body, writers, uses
        self.inside = {carry.inside for carry in node.carries}
        self.inside.update(value for each in walk(node.body.nodes) for value in each.results())
        self.own_nodes = set(node.body.nodes)
        # New nodes that must run ahead of the loop.
        self.before: list[Node] = []
        self.trimmed: set[tuple[Value, Value]] = set()

    def _row_inputs(self, node: Node | None) -> list[Value]:
        """The inputs of a row-wise node that hold rows, if the others are the same at each step."""
        if node is None or node.type not in _ROW_SLOTS or node not in self.own_nodes:
            return []
        rows = [value for slot, value in node.slot_inputs() if slot.name in _ROW_SLOTS[node.type]]
        others = [value for value in node.reads() if value not in rows]
        rank = rows[0].spec.rank
        if node.type in ("softmax", "elementwise_add"):
            across_rows = not rank or node.attrs["axis"] % rank == 0
            if across_rows or any(value.spec.rank != 1 for value in others):
                return []
        if node.type in ("fc", "cross_entropy", "cross_entropy2", "lookup_table") and rank < 2:
            return []
        return [] if self.inside.intersection(others) else rows

    def _written_by(self, value: Value, op_type: str) -> Node | None:
        node = self.writers.get(value)
        return node if node and node.type == op_type else None

    def _visits_every_step(self, table: Value, index: Value) -> bool:
        """Whether the loop is `for index in range(max_sequence_len(table))`."""
        carries = {carry.inside: carry for carry in self.body.carries}
        counter, condition = carries.get(index), carries.get(self.node.inputs[0])
        if not (counter and condition):
            return False
        start = self._written_by(counter.initial, "fill_constant")
        step = self._written_by(counter.final, "increment")
        if not (start and step and step.inputs == [index] and step.attrs["step"] == 1):
            return False
        if any(start.inputs) or float(start.attrs["str_value"] or start.attrs["value"]):
            return False
        for result, count in (condition.initial, counter.initial), (condition.final, counter.final):
            test = self._written_by(result, "less_than")
            limit = test and self._written_by(test.inputs[1], "max_sequence_len")
            if not (test and limit and test.inputs[0] is count and limit.inputs == [table]):
                return False
        return True

    def _reached_rows(self, whole: Value, table: Value, node: Node) -> Value:
        """A step input may have longer sequences than the one that decides the steps."""
        ranking = self._written_by(table, "lod_rank_table")
        if (whole, table) in self.trimmed or (ranking and ranking.inputs == [whole]):
            return whole
        self.before.append(make_node("trim_to_table", [whole, table], [whole.again()], node.source))
        return self.before[-1].output

    def hoist_inputs(self) -> None:
        """Replace each function of step inputs by a step input."""
        for position, node in enumerate(self.body.nodes):
            wholes, steps = {}, set()
            rows = self._row_inputs(node)
            for value in rows:
                read = self._written_by(value, "read_from_array")
                split = read and self._written_by(read.inputs[0], "lod_tensor_to_array")
                if read and split and split.output not in self.inside:
                    wholes[value] = split.inputs[0]
                    steps.add((split.inputs[1], read.inputs[1]))
            if len(steps) != 1 or len(wholes) != len(set(rows)):
                continue
            ((table, index),) = steps
            if not self._visits_every_step(table, index):
                continue
            wholes = {each: self._reached_rows(rows, table, node) for each, rows in wholes.items()}
            whole, array = _applied(node, wholes, node.output.again()), _array_like(node.output)
            split = make_node("lod_tensor_to_array", [whole.output, table], [array], node.source)
            read = make_node("read_from_array", [array, index], node.outputs, node.source)
            self.before += [whole, split]
            self.trimmed.add((whole.output, table))
            self.body.nodes[position] = read
            self.writers.update({array: split, node.output: read})

    def sink_output(self, carry: Carry, gatherer: Node) -> list[Node]:
        """Gather a row-wise node's inputs in place of its result. Returns the gatherer's heirs."""
        write = self._written_by(carry.final, "write_to_array")
        only_written = write and write.inputs[2] is carry.inside and write in self.own_nodes
        if not (write and only_written and self._written_by(carry.initial, "empty_array")):
            return [gatherer]
        if any(self.uses[value] != 1 for value in (carry.inside, carry.final, carry.result)):
            return [gatherer]
        step_value, index, _ = write.inputs
        heirs: list[Node] = []

        def origin(value: Value) -> Value:
            """The value that stays in the loop, and that this one has its LoD from."""
            rows = self._row_inputs(self.writers.get(value)) if self.uses[value] == 1 else []
            return origin(rows[0]) if rows else value

        lod_source = origin(step_value)

        def gathered(value: Value, output: Value) -> None:
            node = self.writers.get(value)
            rows = self._row_inputs(node) if self.uses[value] == 1 else []
            if node and rows:
                wholes = {each: each.again() for each in rows}
                for each, whole in wholes.items():
                    gathered(each, whole)
                heirs.append(_applied(node, wholes, output))
                return
            if lod_source is not value:
                # A step's LoD says which of its rows belong to which sequence.
                value, plain = value.again(), value
                self.body.nodes.append(make_node("with_lod_of", [plain, lod_source], [value]))
            empty, inside, final, result = (_array_like(value) for _ in range(4))
            self.before.append(make_node("empty_array", [], [empty], items=empty.spec))
            self.body.carries.append(Carry(empty, inside, final, result))
            self.body.nodes.append(
                make_node("write_to_array", [value, index, inside], [final], write.source)
            )
            inputs = [result, *values_in(gatherer.inputs[1:])]
            heirs.append(make_node("array_to_lod_tensor", inputs, [output], gatherer.source))

        gathered(step_value, gatherer.output)
        return heirs
