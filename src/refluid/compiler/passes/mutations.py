"""Orders and guards what overwrites state in place, so that a step that fails changes nothing."""

from refluid.compiler.graph import Graph, Node, Value, last_uses, make_node, values_in, walk
from refluid.compiler.passes.updates import update_rule
from refluid.core.primitive import Tag
from refluid.ir import VarType
from refluid.ops.autodiff.tape import backward, run_tape
from refluid.ops.state.transaction import load_state, save_for_rollback


def expose_state_to_callbacks(graph: Graph) -> None:
    """A `py_func` may set any variable, so it counts as an update of all that are read after it."""
    if not any(node.op is load_state for node in graph.walk()):
        return
    last_use = last_uses(graph.nodes) | dict.fromkeys(graph.results(), len(graph.nodes))
    for position, outer in enumerate(graph.nodes):
        if loads := [node for node in walk([outer]) if node.op is load_state]:
            state = tuple(v for v in graph.state.values() if last_use.get(v, -1) >= position)
            for node in loads:
                node.attrs["refreshed"] = [value.name for value in state]
            for node in walk([outer]):
                if any(inner.op is load_state for inner in walk([node])):
                    node.updates = state


def sink_updates(graph: Graph) -> None:
    """Run ahead of the first update whatever need not follow it, such as a metric."""
    early: list[Node] = []
    late: list[Node] = []
    pending: set[Value] = set()
    moves_weights = False
    for outer in graph.nodes:
        inner = list(walk([outer]))
        # A backward operator reads the weights through the tape.
        follows = bool(late) and any(
            Tag.EFFECT in node.op.tags
            or (node.op is backward and moves_weights)
            or not pending.isdisjoint(node.reads())
            for node in inner
        )
        if follows or (outer.updates and outer.op.in_place):
            late.append(outer)
            pending.update(outer.updates, outer.results())
            # The counts of a metric are no weights, so a backward operator may pass its update.
            moves_weights = moves_weights or any(v.spec.dtype.is_floating for v in outer.updates)
        else:
            early.append(outer)
    graph.nodes[:] = early + late


def guard_updates(graph: Graph, all_may_fail: bool) -> None:
    """Save what an update overwrites, if a node that may fail comes after it."""
    guarded: list[Node] = []
    fails_later = all_may_fail
    for node in reversed(graph.nodes):
        guarded.append(node)
        if fails_later and node.updates and node.op.in_place:
            rule = update_rule(node)
            # Of a sparse gradient, such a step changes only the rows that it has.
            grad = node["Grad"] if rule and not rule.every_row else None
            inputs = [graph.transaction, list(node.updates), grad]
            guarded.append(make_node(save_for_rollback, inputs, [], node.source))
        fails_later = fails_later or _may_fail(node)
    graph.nodes[:] = reversed(guarded)


def _may_fail(node: Node) -> bool:
    """The shape rules have seen all that can go wrong with floats of known shapes."""
    if node.body or Tag.EFFECT in node.op.tags or node.op.regroups or node.op is run_tape:
        return True
    given = [value.spec for value in values_in(node.inputs)]
    known = all(spec.shape and -1 not in spec.shape for spec in given)
    # An integer beside other inputs may be an index or a divisor.
    harmless = node.op.in_place or len(given) == 1 or all(s.dtype.is_floating for s in given)
    return not (known and harmless) or any(s.kind is VarType.LOD_TENSOR_ARRAY for s in given)
