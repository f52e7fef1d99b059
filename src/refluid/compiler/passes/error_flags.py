"""Keeps a step on a device from leaving a trace, although a bad index shows only at its end."""

from refluid.compiler.graph import Graph, Node, make_node
from refluid.compiler.passes.updates import update_rule
from refluid.core.primitive import Tag
from refluid.ir import VarType
from refluid.ops.optimizers.foreach import update_all
from refluid.ops.state.transaction import raise_if_flagged, save_for_rollback


def guard_against_flags(graph: Graph) -> None:
    """Have updates saved while a check is unread, and read the checks before any other effect."""

    def guard(nodes: list[Node]) -> None:
        guarded = []
        for node in nodes:
            if node.body:
                guard(node.body.nodes)
            elif Tag.EFFECT in node.op.tags and node.op is not save_for_rollback:
                guarded.append(make_node(raise_if_flagged, [], [], node.source))
            elif node.updates:
                guarded += _saves(graph, node)
            guarded.append(node)
        nodes[:] = guarded

    guard(graph.nodes)


def _saves(graph: Graph, update: Node) -> list[Node]:
    """One for each sparse gradient that changes only its own rows, and one for all else."""
    merged = update.op is update_all
    rule = update.attrs["rule"] if merged else update_rule(update)
    grads = [] if not rule or rule.every_row else update["Grad"] if merged else [update["Grad"]]
    each = len(update.updates) // max(len(grads), 1)
    parts = [
        (list(update.updates[index * each : (index + 1) * each]), grad)
        for index, grad in enumerate(grads)
        if grad.spec.kind is VarType.SELECTED_ROWS
    ]
    by_rows = {value for state, _ in parts for value in state}
    parts.append(([value for value in update.updates if value not in by_rows], None))
    return [
        make_node(
            save_for_rollback,
            [graph.transaction, state, grad],
            [],
            update.source,
            if_unchecked=True,
        )
        for state, grad in parts
        if state
    ]
