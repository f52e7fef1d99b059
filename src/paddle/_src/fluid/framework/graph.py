"""A program's outermost block as linked nodes, under the names of the original's C++ classes."""

from __future__ import annotations

import itertools
from bisect import insort
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import IntEnum
from typing import Any

from paddle._src.fluid.framework.descriptions import BlockDesc, ProgramDesc, VarDesc
from paddle._src.fluid.framework.op_description import OpDesc
from paddle._src.fluid.framework.program import Program
from refluid import ir
from refluid.errors import EnforceNotMet
from refluid.ir.pruning import names_used

_CONTROL = "__control_var"


class Node:
    """An operator, or one value of a variable: each write to a variable makes another node."""

    class Type(IntEnum):
        Operation = 0
        Variable = 1

    Operation, Variable = Type.Operation, Type.Variable

    def __init__(self, number: int, name: str, kind: Node.Type, desc: Any = None) -> None:
        self._id, self._name, self._type, self._desc = number, name, kind, desc
        # An operator's place in the program that it came from.
        self._position: int | None = None
        self.inputs: list[Node] = []
        self.outputs: list[Node] = []

    def id(self) -> int:
        return self._id

    def name(self) -> str:
        return self._name

    def node_type(self) -> Node.Type:
        return self._type

    def is_op(self) -> bool:
        return self._type is Node.Type.Operation

    def is_var(self) -> bool:
        return self._type is Node.Type.Variable

    def is_ctrl_var(self) -> bool:
        return self.is_var() and _CONTROL in self._name

    def op(self) -> Any:
        if not self.is_op():
            raise EnforceNotMet(f"the node {self._name!r} is not an operator")
        return self._desc

    def var(self) -> Any:
        if not self.is_var():
            raise EnforceNotMet(f"the node {self._name!r} is not a variable")
        return self._desc

    def clear_inputs(self) -> None:
        self.inputs = []

    def clear_outputs(self) -> None:
        self.outputs = []

    def append_input(self, node: Node) -> None:
        self.inputs = [*self.inputs, node]

    def append_output(self, node: Node) -> None:
        self.outputs = [*self.outputs, node]

    def remove_input(self, node: Node | int) -> None:
        self.inputs = [each for each in self.inputs if node not in (each, each._id)]

    def remove_output(self, node: Node | int) -> None:
        self.outputs = [each for each in self.outputs if node not in (each, each._id)]


class Graph:
    """A copy of a program, for passes to edit. Blocks inside the outermost are carried along."""

    def __init__(self, program: ProgramDesc) -> None:
        if not isinstance(program, ProgramDesc):
            raise TypeError(f"Graph takes a program's desc, not {type(program).__name__}")
        self._origin = program
        self._numbers = itertools.count()
        self._attributes: dict[str, Any] = {}
        self._nodes: dict[int, Node] = {}
        self._load(program.ir.copy(), {})

    def _load(self, program: ir.ProgramDesc, known: dict[ir.OpDesc, Node]) -> None:
        """Make the nodes of a program. Operators that are `known` keep theirs, with their links."""
        self._program, self._nodes = program, {}
        block = BlockDesc(program, program.blocks[0])
        latest: dict[str, Node] = {}

        def value(name: str, candidates: list[Node]) -> Node:
            node = next((each for each in candidates if each._name == name), None)
            if node is None or node._id in self._nodes:
                node = Node(next(self._numbers), name, Node.Type.Variable)
            node._desc, node.inputs, node.outputs = block.find_var(name), [], []
            self._nodes[node._id] = latest[name] = node
            return node

        for position, op in enumerate(block.ir.ops):
            node = known.get(op) or Node(next(self._numbers), op.type, Node.Type.Operation)
            node._name, node._desc, node._position = op.type, OpDesc(block, op), position
            self._nodes[node._id] = node
            node.inputs = [
                latest.get(name) or value(name, [each for each in node.inputs if not each.inputs])
                for name in dict.fromkeys(node._desc.input_arg_names())
            ]
            written = dict.fromkeys(node._desc.output_arg_names())
            node.outputs = [value(name, node.outputs) for name in written]
            for each in node.inputs:
                each.outputs.append(node)
            for each in node.outputs:
                each.inputs.append(node)

    def _as_program(self, ops: list[Node]) -> ir.ProgramDesc:
        """The program of these operators. It shares their descriptions."""
        outer = ir.BlockDesc(ops=[node._desc.ir for node in ops])
        program = replace(self._program, blocks=[outer, *self._program.blocks[1:]])
        # The first node of a name declares it. Inputs that nothing reads may still be fed.
        for node in self._nodes.values():
            if node.is_var() and node._desc:
                outer.vars.setdefault(node._desc.name(), node._desc.ir)
        used, used_before = names_used(program), names_used(self._program)
        for name, var in self._program.blocks[0].vars.items():
            if name in used or not (var.persistable or name in used_before):
                outer.vars.setdefault(name, var)
        return program

    def _operators(self) -> list[Node]:
        return [node for node in topology_sort(self) if node._desc]

    def _to_program(self) -> Program:
        return Program.wrapping(self._as_program(self._operators()).copy())

    @contextmanager
    def _rewriting(self) -> Iterator[Program]:
        """Edit the graph as a program, with its operators in order."""
        ops = self._operators()
        known = {node._desc.ir: node for node in ops}
        program = Program.wrapping(self._as_program(ops))
        yield program
        self._load(program.ir, known)

    def clone(self) -> Graph:
        return Graph(self._to_program().desc)

    def origin_program_desc(self) -> ProgramDesc:
        return self._origin

    def nodes(self) -> set[Node]:
        return set(self._nodes.values())

    def retrieve_node(self, node_id: int) -> Node | None:
        return self._nodes.get(node_id)

    def remove_node(self, node: Node) -> Node:
        return self._nodes.pop(node._id)

    def release_nodes(self) -> list[Node]:
        return [self.remove_node(node) for node in list(self._nodes.values())]

    def create_empty_node(self, name: str, kind: Node.Type) -> Node:
        node = Node(next(self._numbers), name, Node.Type(kind))
        self._nodes[node._id] = node
        return node

    def create_control_dep_var(self) -> Node:
        return self.create_empty_node(f"{_CONTROL}@{next(self._numbers)}", Node.Type.Variable)

    def create_var_node(self, var_desc: VarDesc) -> Node:
        node = self.create_empty_node(var_desc.name(), Node.Type.Variable)
        node._desc = lone_variable(replace(var_desc.ir))
        return node

    def create_op_node(self, op_desc: OpDesc) -> Node:
        node = self.create_empty_node(op_desc.type(), Node.Type.Operation)
        node._desc = OpDesc(BlockDesc(self._program, self._program.blocks[0]), op_desc.ir.copy())
        return node

    def resolve_hazard(self, var_nodes: object = None) -> None:
        """Check for circles. No links are needed: sorting keeps reads before the next write."""
        topology_sort(self)

    def has(self, name: str) -> bool:
        return name in self._attributes

    def set(self, name: str, value: Any) -> None:
        self._attributes[name] = value

    def _get(self, name: str) -> Any:
        if name not in self._attributes:
            raise EnforceNotMet(f"the graph has no attribute {name!r}")
        return self._attributes[name]

    def erase(self, name: str) -> None:
        self._get(name)
        del self._attributes[name]

    set_not_owned = set
    get_bool = get_int = get_float = get_double = get_string = get_marked_nodes = _get


def lone_variable(var: ir.VarDesc) -> VarDesc:
    """The view of a variable that is in no program."""
    block = ir.BlockDesc(vars={var.name: var})
    return VarDesc(BlockDesc(ir.ProgramDesc([block]), block), var)


def graph_safe_remove_nodes(graph: Graph, nodes: Iterable[Node]) -> None:
    """Remove nodes, and the links of the others to them."""
    removed = set(nodes)
    for node in removed:
        graph.remove_node(node)
    for node in graph.nodes():
        node.inputs = [each for each in node.inputs if each not in removed]
        node.outputs = [each for each in node.outputs if each not in removed]


def build_adjacency_list(graph: Graph) -> dict[Node, set[Node]]:
    """For each operator, those that write what it reads."""
    ops = {node: None for node in graph._nodes.values() if node.is_op()}
    return {op: {each for var in op.inputs for each in var.inputs if each in ops} for op in ops}


def _sorted(graph: Graph) -> list[Node] | None:
    """Old operators keep their order. A new one runs as soon as it overwrites nothing in use."""
    waiting = build_adjacency_list(graph)
    followers: dict[Node, list[Node]] = {op: [] for op in waiting}
    for op, before in waiting.items():
        for each in before:
            followers[each].append(op)

    def rank(op: Node) -> tuple[int, int]:
        if op._position is None:
            return -1, op._id
        return -2 if op._name in ("feed", "read") else 0, op._position

    def overwrites(op: Node) -> bool:
        held = (current[var._name] for var in op.outputs if var._name in current)
        return any(each in waiting and each is not op for var in held for each in var.outputs)

    current = {n._name: n for n in graph._nodes.values() if n.is_var() and not n.inputs}
    ready = sorted((op for op, before in waiting.items() if not before), key=rank)
    order = []
    while ready:
        first = next(op for op in ready if op._position is not None or op is ready[-1])
        candidates = ready[: ready.index(first) + 1]
        op = next((each for each in candidates if not overwrites(each)), ready[0])
        ready.remove(op)
        order.append(op)
        del waiting[op]
        current.update((var._name, var) for var in op.outputs)
        for follower in followers[op]:
            waiting[follower].remove(op)
            if not waiting[follower]:
                insort(ready, follower, key=rank)
    return None if waiting else order


def has_circle(graph: Graph) -> bool:
    return _sorted(graph) is None


def topology_sort(graph: Graph) -> list[Node]:
    """The operators, in an order in which they can run."""
    if (order := _sorted(graph)) is None:
        raise EnforceNotMet("the graph has a circle")
    return order


def graph_num(graph: Graph) -> int:
    """How many parts the graph has that no link joins."""
    unseen, count = graph.nodes(), 0
    while unseen:
        count += 1
        pending = [unseen.pop()]
        while pending:
            node = pending.pop()
            neighbors = unseen.intersection(node.inputs + node.outputs)
            unseen -= neighbors
            pending += neighbors
    return count
