"""Sums at once the gradients of a table that is looked up many times."""

from collections import defaultdict

from refluid.compiler.graph import Graph, Node, Value, make_node, walk

_LOOKUPS = ("lookup_table", "lookup_table_v2")
_MOST_SEPARATE_LOOKUPS = 8


def share_tables(graph: Graph) -> None:
    """Adding them one by one costs the size of the table, or of all earlier lookups, each time."""
    tracked = {node.output for node in graph.nodes if node.type == "track"}
    loops = [node for node in graph.walk() if node.body and node.body.repeats]
    repeated = set(walk(loops))
    readers: dict[tuple[Value, bool], list[Node]] = defaultdict(list)
    for node in graph.walk():
        if node.type in _LOOKUPS and node.inputs[0] in tracked:
            readers[node.inputs[0], node.attrs["is_sparse"]].append(node)
    additions: dict[Value, list[Node]] = defaultdict(list)
    for (table, is_sparse), nodes in readers.items():
        if len(nodes) > _MOST_SEPARATE_LOOKUPS or repeated.intersection(nodes):
            shared = make_node("share_table", [table], [table.again()], is_sparse=is_sparse)
            additions[table].append(shared)
            for node in nodes:
                node.inputs[0] = shared.output
    graph.insert_after(additions)
