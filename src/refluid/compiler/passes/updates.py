"""Updates many parameters in one kernel call."""

from refluid.compiler.builder import building
from refluid.compiler.graph import Graph, Node, Value
from refluid.compiler.passes.snapshots import state_aliases
from refluid.core.interpreter import bind
from refluid.core.signatures import apply_rule
from refluid.ir import Role
from refluid.ops.optimizers.foreach import UpdateRule, update_all
from refluid.ops.state.transaction import save_for_rollback


def merge_updates(graph: Graph) -> None:
    """Gather steps of one kind, past the optimizer's own arithmetic between them."""
    merged: list[Node] = []
    waiting: list[Node] = []
    overwritten: set[Value] = set()
    aliases = state_aliases(graph)

    def reads_overwritten(node: Node) -> bool:
        return any(aliases.get(value) in overwritten for value in node.reads())

    def flush() -> None:
        merged.extend([_as_one(waiting)] if len(waiting) > 1 else waiting)
        waiting.clear()
        overwritten.clear()

    for node in graph.nodes:
        if _is_step(node):
            alike = waiting and _kind(node) == _kind(waiting[0])
            if not alike or reads_overwritten(node):
                flush()
            waiting.append(node)
            overwritten.update(node.updates)
            continue
        of_optimizer = node.source and Role.Optimize in node.source.role
        movable = (of_optimizer and node.op.pure) or node.op is save_for_rollback
        if not movable or node.body or reads_overwritten(node):
            flush()
        merged.append(node)
    flush()
    graph.nodes[:] = merged


def update_rule(node: Node) -> UpdateRule | None:
    return node.op.foreach_rule and apply_rule(node.op.foreach_rule, [], node.attrs)


def _kind(step: Node) -> object:
    """A kernel takes the steps of a call together or not at all, so they share a dtype."""
    return update_rule(step), step["Param"].spec.dtype


def _is_step(node: Node) -> bool:
    """Whether it overwrites all of its state, and reads only a gradient and a rate besides."""
    wholly_in_place = node.op.foreach_rule is not None and not any(node.outputs)
    return wholly_in_place and sum(1 for _ in node.reads()) == len(node.updates) + 2


def _as_one(steps: list[Node]) -> Node:
    params, grads, rates, *slots = (list(slot) for slot in zip(*(step.inputs for step in steps)))
    state = [value for slot in slots for value in slot if value]
    with building([], steps[0].source) as nodes:
        bind(update_all, params, grads, rates, state, rule=update_rule(steps[0]))
    nodes[0].updates = tuple(value for step in steps for value in step.updates)
    return nodes[0]
