"""Updates many parameters in one kernel call."""

from refluid.compiler.graph import Graph, Node, Value, make_node
from refluid.compiler.passes.snapshots import state_aliases
from refluid.ir import Role
from refluid.ops.optimizers.foreach import STEPS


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
            alike = waiting and (node.type, node.attrs) == (waiting[0].type, waiting[0].attrs)
            if not alike or reads_overwritten(node):
                flush()
            waiting.append(node)
            overwritten.update(node.updates)
            continue
        of_optimizer = node.source and Role.Optimize in node.source.role
        movable = (of_optimizer and node.op.pure) or node.type == "save_for_rollback"
        if not movable or node.body or reads_overwritten(node):
            flush()
        merged.append(node)
    flush()
    graph.nodes[:] = merged


def _is_step(node: Node) -> bool:
    """Whether it overwrites all of its state, and reads only a gradient and a rate besides."""
    wholly_in_place = node.type in STEPS and not any(node.outputs)
    return wholly_in_place and sum(1 for _ in node.reads()) == len(node.updates) + 2


def _as_one(steps: list[Node]) -> Node:
    first = steps[0]
    params, grads, rates, *state = (list(slot) for slot in zip(*(step.inputs for step in steps)))
    inputs = [params, grads, rates, [value for slot in state for value in slot if value]]
    node = make_node("update_all", inputs, [], first.source, step=first.type, settings=first.attrs)
    node.updates = tuple(value for step in steps for value in step.updates)
    return node
