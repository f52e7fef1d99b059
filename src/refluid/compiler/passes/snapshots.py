"""Keeps values immutable although optimizers write in place."""

from refluid.compiler.graph import (
    Graph,
    Node,
    Value,
    last_uses,
    make_node,
    opaque,
    specs_of,
    values_in,
    walk,
)
from refluid.core.primitive import Tag
from refluid.ops.autodiff.tape import run_tape
from refluid.ops.math.pointwise import formula_of, pointwise
from refluid.ops.state.storage import addresses, unshare


def state_aliases(graph: Graph) -> dict[Value, Value]:
    """For the state and each marked form of it on the tape, the state that it is."""
    aliases = {value: value for value in graph.state.values()}
    for node in graph.nodes:
        if Tag.ALIAS in node.op.tags and node["X"] in aliases:
            aliases[node.output] = aliases[node["X"]]
    return aliases


def protect_snapshots(graph: Graph) -> None:
    """Copy a value that turns out to view a parameter, if it is used after an update.

    Scripts keep a parameter's old value with `assign(w)` or `w * 1.0`, which need not copy.
    The parameter's own forms must see the update: a second backward uses the new weights.
    """
    updates = [position for position, node in enumerate(graph.nodes) if node.updates]
    if not updates:
        return
    last_use = last_uses(graph.nodes) | dict.fromkeys(graph.results(), len(graph.nodes))
    state = [value for position in updates for value in graph.nodes[position].updates]
    aliases, suspects, exposed_at = state_aliases(graph), set(state), opaque("addresses")
    checks: dict[Value, list[Node]] = {}
    viewed: set[Value] = set()
    for outer in graph.nodes[: updates[-1] + 1]:
        for node in walk([outer]) if outer.updates else [outer]:
            if suspects.isdisjoint(v for inner in walk([node]) for v in inner.reads()):
                continue
            read = suspects.intersection(_viewable(node))
            if not read or (node.updates and not node.body):
                continue
            viewed |= read
            suspects.update(node.results())
            for value in node.results():
                if value not in aliases and last_use.get(value, -1) >= updates[0]:
                    checks[value] = [make_node(unshare, [value, exposed_at], [value.again()])]
    if checks:
        graph.substitute({value: check.output for value, (check,) in checks.items()})
        graph.insert_after(checks)
        exposed = [value for value in dict.fromkeys(state) if value in viewed]
        graph.nodes.insert(0, make_node(addresses, [exposed], [exposed_at]))


def _viewable(node: Node) -> list[Value]:
    """The values whose memory its results may share."""
    if Tag.FRESH in node.op.tags:
        return []
    if node.op is run_tape:  # A gradient can only be a seed that was passed along.
        return node["Seeds"]
    if node.op.shape_only:
        return [value for slot, value in node.slot_inputs() if slot.name not in node.op.shape_only]
    reads = [value for inner in walk([node]) for value in inner.reads()]
    computes = (node.op.formula_rule or node.op is pointwise) and all(v.spec.shape for v in reads)
    if not (computes and (found := formula_of(node.op, specs_of(node), node.attrs))):
        return reads

    def passed_on(function: str, *args: list[Value]) -> list[Value]:
        """A sum gives its one term that is not empty."""
        return list({v: None for each in args for v in each}) if function == "add_alike" else []

    (formula, positions), given = found, list(values_in(node.inputs))
    steps = formula.fold(lambda i, _: [given[positions[i]]], lambda _: [], passed_on)
    return [value for output in formula.results(steps) for value in output.parts[0]]
