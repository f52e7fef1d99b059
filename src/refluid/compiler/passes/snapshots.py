"""Keeps values immutable although optimizers write in place."""

from refluid.compiler.graph import Graph, Node, Value, last_uses, make_node, walk


def protect_snapshots(graph: Graph) -> None:
    """Copy a value that turns out to view a parameter, if it is used after an update.

    Scripts keep a parameter's old value with `assign(w)` or `w * 1.0`, which need not copy.
    """
    updates = [position for position, node in enumerate(graph.nodes) if node.updates]
    if not updates:
        return
    last_use = last_uses(graph.nodes) | dict.fromkeys(graph.results(), len(graph.nodes))
    state = [value for position in updates for value in graph.nodes[position].updates]
    suspects = set(state)
    addresses = Value("addresses")
    checks: dict[Value, list[Node]] = {}
    viewed: set[Value] = set()
    for node in graph.nodes[: updates[-1]]:
        read = suspects.intersection(value for inner in walk([node]) for value in inner.reads())
        if not read or node.updates or node.type == "run_tape":
            continue
        viewed |= read
        suspects.update(node.results())
        # A tracked parameter must see the update: a second backward uses the new weights.
        if node.type != "track":
            for value in node.results():
                if last_use.get(value, -1) >= updates[0]:
                    checks[value] = [make_node("unshare", [value, addresses], [value.again()])]
    if checks:
        graph.substitute({value: check.output for value, (check,) in checks.items()})
        graph.insert_after(checks)
        exposed = [value for value in dict.fromkeys(state) if value in viewed]
        graph.nodes.insert(0, make_node("addresses", [exposed], [addresses]))
