"""Turns a program, whose names are written many times, into a graph."""

from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from refluid.compiler.graph import Argument, Body, Carry, Graph, Node, Value, make_node
from refluid.compiler.lowering.blocks import lower_conditional, lower_recurrent, lower_while
from refluid.compiler.lowering.callbacks import lower_print, lower_py_func
from refluid.compiler.lowering.files import lower_load
from refluid.compiler.lowering.gradient_edits import refuse_gradient_edits
from refluid.core.primitive import Primitive
from refluid.core.signatures import Slot
from refluid.errors import EnforceNotMet, FeedError, Unsupported, near_match
from refluid.ir import OpDesc, ProgramDesc, VarDesc, VarType, grad_name
from refluid.ir.gradient_ops import fold_gradient_ops
from refluid.ir.program import InternalOp
from refluid.ops import REGISTRY, lookup
from refluid.ops.autodiff.tape import tie_gradients
from refluid.ops.state.storage import empty_array, private_copy


def lower_so_far(program: ProgramDesc, block_idx: int, fetches: Sequence[str]) -> Graph:
    """The graph up to the end of a block that is being built, as if that block is sure to run."""
    lowering = Lowering(program)
    open_blocks = [block_idx]
    while open_blocks[0]:
        open_blocks.insert(0, program.blocks[open_blocks[0]].parent_idx)
    for each in open_blocks:
        lowering.lower_block(each)
    lowering.graph.fetches = [lowering.read(lowering.var(name, block_idx)) for name in fetches]
    return lowering.graph


def lower(
    program: ProgramDesc, feeds: Sequence[str], fetches: Sequence[str], in_scope: bool = False
) -> Graph:
    """`in_scope` says that the state lives in a scope, which a `py_func` can read and set."""
    lowering = Lowering(program, in_scope)
    graph = lowering.graph
    for name in feeds:
        var = _outermost(program, name, "feed")
        graph.feeds[name] = lowering.write(var)
    lowering.lower_block(0)
    graph.fetches = [lowering.read(_outermost(program, name, "fetch")) for name in fetches]
    graph.writes = {var.name: lowering.current[var] for var in lowering.rebound_state()}
    return graph


def _outermost(program: ProgramDesc, name: str, purpose: str) -> VarDesc:
    declared = program.blocks[0].vars
    if name in declared:
        return declared[name]
    for var in program.all_vars():
        if var.name == name and var.persistable:
            return var
        if var.name == name:
            raise FeedError(f"cannot {purpose} {name!r}: it exists only inside a loop or a branch")
    raise FeedError(
        f"cannot {purpose} {name!r}: the program has no such variable.{near_match(name, declared)}"
    )


class Lowering:
    """Walks the operators in order, and knows which value each variable holds."""

    def __init__(self, program: ProgramDesc, in_scope: bool = False) -> None:
        refuse_gradient_edits(program)
        self.program = program = fold_gradient_ops(program)
        self.in_scope = in_scope
        self.graph = Graph()
        self.nodes = self.graph.nodes
        self.block_idx = 0
        self._open_loops = 0
        self.current: ChainMap[VarDesc, Value] = ChainMap()
        # A variable's gradient is that of its first version to be used, as in the original.
        self._first_used: dict[VarDesc, Value] = {}
        # The scope knows persistable variables by name, whichever blocks declare them.
        self._persistable: dict[str, VarDesc] = {}
        for var in program.all_vars():
            if var.persistable:
                self._persistable.setdefault(var.name, var)
        # For each variable, how many backward operators are yet to ask for its gradient.
        self._awaited = Counter(
            name
            for _, op in program.walk()
            if op.type == "backward"
            for name in op.inputs.get("Sources", ())
        )

    def var(self, name: str, block_idx: int | None = None) -> VarDesc:
        var = self.program.find_var(name, self.block_idx if block_idx is None else block_idx)
        if var is None:
            raise EnforceNotMet(f"the variable {name!r} is not declared in this program")
        return self._persistable[name] if var.persistable else var

    def read(self, var: VarDesc) -> Value:
        if var not in self.current:
            self.current[var] = self._unwritten(var)
        value = self.current[var]
        if value not in self.graph.unset:
            self._first_used.setdefault(var, value)
        return value

    def write(self, var: VarDesc) -> Value:
        self.current[var] = Value(var.name, var.spec)
        return self.current[var]

    def rebound_state(self) -> list[VarDesc]:
        """The persistable variables that hold another value than the run found."""
        written = (var for var in self._persistable.values() if var in self.current)
        return [var for var in written if self.current[var] is not self.graph.state.get(var.name)]

    def keep_gradients(self, replaced: Mapping[VarDesc, Value]) -> None:
        """Let the gradient of each parameter's new value reach the value that it replaced."""
        for var, old in replaced.items():
            used = var in self._first_used and self.current[var] is not old
            if used and self._awaited[var.name] and var.spec.kind is VarType.LOD_TENSOR:
                self.add(tie_gradients, [old, self.current[var]], var)

    def _unwritten(self, var: VarDesc) -> Value:
        value = Value(var.name, var.spec)
        if var.persistable:
            return self.graph.state.setdefault(var.name, value)
        if var.spec.kind is VarType.LOD_TENSOR_ARRAY:
            self.nodes.append(make_node(empty_array, [], [value], items=var.spec))
        else:
            self.graph.unset.add(value)
        return value

    def lower_block(self, block_idx: int) -> None:
        outer, self.block_idx = self.block_idx, block_idx
        for op in self.program.blocks[block_idx].ops:
            # What a read gives comes in with the feeds.
            if op.type in ("feed", "fetch", "read"):
                continue
            try:
                SPECIAL_FORMS.get(op.type, Lowering.lower_op)(self, op)
            except (EnforceNotMet, TypeError, ValueError) as error:
                if op.sub_block is not None and isinstance(error, EnforceNotMet):
                    raise
                kind = type(error) if isinstance(error, EnforceNotMet) else EnforceNotMet
                built = f"\n  built at {op.origin}" if op.origin else ""
                raise kind(f"operator {op.type}: {error}{built}") from None
        self.block_idx = outer

    def lower_op(self, op: OpDesc) -> None:
        node = self.node_without_outputs(op)
        state = (self._persistable.get(name) for name in op.output_names if self._awaited[name])
        replaced = {var: self.current[var] for var in state if var and var in self.current}
        for slot in node.op.outputs:
            names = op.outputs.get(slot.name, [])
            if slot.name in node.op.in_place and self._update_in_place(node, slot, names):
                node.outputs.append(None)
            else:
                node.outputs.append(_argument(slot, [self.write(self.var(n)) for n in names]))
        self.nodes.append(node)
        for output, other in node.op.on_demand.items():
            for name in op.outputs.get(output, []):
                self.add(other, node.inputs, self.var(name), source=op)
        self.keep_gradients(replaced)

    def node_without_outputs(self, op: OpDesc) -> Node:
        definition = REGISTRY[op.type] if isinstance(op, InternalOp) else lookup(op.type)
        definition.check_input_slots([slot for slot, names in op.inputs.items() if names])
        inputs = []
        for slot in definition.inputs:
            names = (op.outputs if slot.previous else op.inputs).get(slot.name, [])
            inputs.append(_argument(slot, [self.read(self.var(name)) for name in names]))
        return Node(definition, inputs, [], definition.decode_attrs(op.attrs), op)

    def _update_in_place(self, node: Node, output: Slot, names: Sequence[str]) -> bool:
        """Let the node overwrite state that it writes back. Anything else it gets a copy of."""
        index = node.op.input_index(node.op.in_place[output.name])
        value = node.inputs[index]
        if value is None:
            return False
        is_state = self.graph.state.get(value.name) is value
        if is_state and self.nodes is self.graph.nodes and list(names) == [value.name]:
            node.updates += (value,)
            return True
        node.inputs[index] = value.again()
        self.nodes.append(make_node(private_copy, [value], [node.inputs[index]]))
        return False

    def add(self, op: Primitive, inputs: list[Argument], var: VarDesc, **attrs: Any) -> Value:
        """Append a node that the program does not spell out, and that writes one variable."""
        self.nodes.append(make_node(op, inputs, [self.write(var)], **attrs))
        return self.current[var]

    @contextmanager
    def body(self, carried: Sequence[VarDesc], repeats: bool) -> Iterator[Body]:
        """Gather new nodes in a body, out of which only the carried variables come."""
        body = Body([], [], repeats)
        for var in carried:
            inside = Value(var.name, var.spec)
            body.carries.append(Carry(self.read(var), inside, inside, inside.again()))
        used_outside = {var for var in carried if var in self._first_used}
        outer_nodes, outer_values = self.nodes, self.current
        self.nodes = body.nodes
        self.current = outer_values.new_child({v: c.inside for v, c in zip(carried, body.carries)})
        self._open_loops += repeats
        yield body
        self._open_loops -= repeats
        for var, carry in zip(carried, body.carries):
            carry.final = self.current[var]
            outer_values[var] = carry.result
            if var not in used_outside:
                self._first_used.pop(var, None)
        self.nodes, self.current = outer_nodes, outer_values

    def lower_backward(self, op: OpDesc) -> None:
        if self._open_loops:
            raise Unsupported("gradients cannot be taken inside a loop: take them after it")
        sources = [self.var(name) for name in op.inputs.get("Sources", [])]
        self._awaited.subtract(op.inputs.get("Sources", []))
        used = [self._first_used.get(var) or self.read(var) for var in sources]
        node = self.node_without_outputs(op)
        targets, given = node["Targets"], dict(zip(node.attrs["seeded"], node["Seeds"] or []))
        grads = op.outputs.get("Grads", [])
        if len(grads) != len(sources):
            raise ValueError("there must be one gradient for each source")
        # Feeding loss@GRAD replaces the ones that would be its value.
        fed = {name: value for name, value in self.graph.feeds.items() if name in grads}
        seeds = [given.get(i) or fed.get(grad_name(t.name)) for i, t in enumerate(targets)]
        node.inputs = [targets, seeds, used]
        node.outputs = [[self.write(self.var(name)) for name in grads]]
        self.nodes.append(node)


def _argument(slot: Slot, values: list[Value]) -> Argument:
    if slot.many:
        return None if slot.optional and not values else values
    if len(values) > 1:
        raise ValueError(f"{slot.name} takes one variable, not {len(values)}")
    return values[0] if values else None


SPECIAL_FORMS: dict[str, Callable[[Lowering, OpDesc], None]] = {
    "backward": Lowering.lower_backward,
    "conditional_block": lower_conditional,
    "load": lower_load,
    "load_combine": lower_load,
    "print": lower_print,
    "py_func": lower_py_func,
    "recurrent": lower_recurrent,
    "while": lower_while,
}
