"""The compiler's form of a program, in which each value is written once.

A loop or a branch is a node with a body. What the body changes travels through its carries, and
everything else it reads straight from outside.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from refluid.core.interpreter import bind
from refluid.core.primitive import Primitive
from refluid.core.signatures import Slot
from refluid.ir import OpDesc, VarSpec, VarType


@dataclass(eq=False, slots=True)
class Value:
    """One version of a variable."""

    name: str
    spec: VarSpec = field(default_factory=VarSpec)

    def again(self) -> "Value":
        """A new value of the same name and spec."""
        return Value(self.name, self.spec)


def opaque(name: str) -> Value:
    """A value that is not made of tensors."""
    return Value(name, VarSpec(kind=VarType.RAW))


# What fills one slot: a Value, a list of them, or None.
Argument = Any


@dataclass(eq=False, slots=True)
class Carry:
    """A variable that a body writes: before it, as it starts, as it ends, and after it."""

    initial: Value
    inside: Value
    final: Value
    result: Value


@dataclass(eq=False, slots=True)
class Body:
    nodes: list["Node"]
    carries: list[Carry]
    repeats: bool


class Origin(NamedTuple):
    """The nodes that a fused one stands for, and their names for the values that it reads."""

    reads: list[Value]
    nodes: list["Node"]


@dataclass(eq=False, slots=True)
class Node:
    op: Primitive
    # An argument for each of the operator's slots, in order.
    inputs: list[Argument]
    outputs: list[Argument]
    attrs: dict[str, Any]
    # The operator to name when this fails.
    source: OpDesc | None = None
    body: Body | None = None
    # The state that it overwrites, here and in the scope. No pass may move a node across it.
    updates: tuple[Value, ...] = ()
    # If it fails, these run on its inputs, to find the operator to name.
    origin: Origin | None = None

    @property
    def type(self) -> str:
        return self.op.name

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def __getitem__(self, slot: str) -> Argument:
        """What fills an input slot."""
        return self.inputs[self.op.input_index(slot)]

    def __setitem__(self, slot: str, argument: Argument) -> None:
        self.inputs[self.op.input_index(slot)] = argument

    def replace(self, **changes: Any) -> Value:
        """Bind it again with other inputs or attributes. Only its first output is a new value."""
        inputs = [changes.pop(slot.name, old) for slot, old in zip(self.op.inputs, self.inputs)]
        others = {slot.name: old for slot, old in zip(self.op.outputs[1:], self.outputs[1:])}
        results = bind(self.op, *inputs, out=others, **self.attrs | changes)
        return results[0] if others else results

    @property
    def carries(self) -> Sequence[Carry]:
        return self.body.carries if self.body else ()

    def slot_inputs(self) -> Iterator[tuple[Slot, Value]]:
        for slot, argument in zip(self.op.inputs, self.inputs):
            if isinstance(argument, list):
                for value in filter(None, argument):
                    yield slot, value
            elif argument is not None:
                yield slot, argument

    def reads(self) -> list[Value]:
        """The values that it uses itself, without those that only its body's nodes use."""
        values = values_in(self.inputs)
        if self.body:
            values += (value for each in self.body.carries for value in (each.initial, each.final))
        return values

    def results(self) -> list[Value]:
        """The values that it gives to the nodes after it."""
        values = values_in(self.outputs)
        if self.body:
            values += (carry.result for carry in self.body.carries)
        return values

    def rewire(self, replacement: Callable[[Value], Value]) -> None:
        """Read `replacement(value)` in place of each value."""
        self.inputs = [mapped(argument, replacement) for argument in self.inputs]
        for carry in self.carries:
            carry.initial, carry.final = replacement(carry.initial), replacement(carry.final)


@dataclass(eq=False)
class Graph:
    feeds: dict[str, Value] = field(default_factory=dict)
    # Persistable variables as the run finds them.
    state: dict[str, Value] = field(default_factory=dict)
    # Variables that are read though nothing has written them.
    unset: set[Value] = field(default_factory=set)
    # Nodes that run only when the state that they read has changed.
    prelude: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    fetches: list[Value] = field(default_factory=list)
    # Persistable variables that the run rebinds.
    writes: dict[str, Value] = field(default_factory=dict)
    # The run's way to its scope, for the few nodes that need one.
    transaction: Value = field(default_factory=lambda: opaque("transaction"))

    def results(self) -> list[Value]:
        return [*self.fetches, *self.writes.values()]

    def walk(self) -> Iterator[Node]:
        return walk(self.nodes)

    def regions(self) -> Iterator[list[Node]]:
        """Each list of nodes: the outermost, then every body's. They may be edited in place."""
        yield self.nodes
        yield from [node.body.nodes for node in self.walk() if node.body]

    def use_counts(self) -> Counter[Value]:
        counts = Counter(self.results())
        counts.update(value for node in self.walk() for value in node.reads())
        return counts

    def constant_state(self) -> set[Value]:
        """The state that is the same all through a run, and after it."""
        updated = {value for node in self.walk() for value in node.updates}
        kept = (value for name, value in self.state.items() if name not in self.writes)
        return {value for value in kept if value not in updated}

    def substitute(self, replacements: Mapping[Value, Value]) -> None:
        """Make every reader of each key read its replacement."""
        if not replacements:
            return

        def replacement(value: Value) -> Value:
            while value in replacements:
                value = replacements[value]
            return value

        for node in self.walk():
            node.rewire(replacement)
        self.fetches = list(map(replacement, self.fetches))
        self.writes = {name: replacement(value) for name, value in self.writes.items()}

    def insert_after(self, additions: Mapping[Value, Sequence[Node]]) -> None:
        """Put nodes just after the point where each value comes to be."""
        if additions:
            given = [*self.feeds.values(), *self.state.values(), *self.unset]
            _insert_after(self.nodes, given, additions)


def _insert_after(
    nodes: list[Node], given: Iterable[Value], additions: Mapping[Value, Sequence[Node]]
) -> None:
    extended = [new for value in given for new in additions.get(value, ())]
    for node in nodes:
        if node.body:
            _insert_after(node.body.nodes, (carry.inside for carry in node.carries), additions)
        extended.append(node)
        extended += (new for value in node.results() for new in additions.get(value, ()))
    nodes[:] = extended


def make_node(
    op: Primitive,
    inputs: Sequence[Argument],
    outputs: Sequence[Argument],
    source: OpDesc | None = None,
    **attrs: Any,
) -> Node:
    """A node for a pass to add. Inputs left off the end are None, and attributes have defaults."""
    padding = [None] * (len(op.inputs) - len(inputs))
    return Node(op, [*inputs, *padding], list(outputs), op.defaults | attrs, source)


def specs_of(node: Node) -> list[Any]:
    """The types of its inputs, as a rule takes them."""
    return [mapped(argument, lambda value: value.spec) for argument in node.inputs]


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """Each node, followed by those of its body."""
    pending = [iter(nodes)]
    while pending:
        for node in pending[-1]:
            yield node
            if node.body:
                pending.append(iter(node.body.nodes))
                break
        else:
            pending.pop()


def values_in(arguments: Iterable[Argument]) -> list[Value]:
    values: list[Value] = []
    for argument in arguments:
        if isinstance(argument, list):
            values += filter(None, argument)
        elif argument is not None:
            values.append(argument)
    return values


def mapped(argument: Argument, replacement: Callable[[Value], object]) -> Argument:
    if isinstance(argument, list):
        return [value and replacement(value) for value in argument]
    return argument and replacement(argument)


def last_uses(nodes: Sequence[Node]) -> dict[Value, int]:
    """For each value, the position of the last node that reads it, itself or in its body."""
    return {
        value: position
        for position, outer in enumerate(nodes)
        for node in walk([outer])
        for value in node.reads()
    }
