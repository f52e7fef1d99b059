"""Sums at once the gradients of a table that is looked up many times."""

from collections import defaultdict

from refluid.compiler.builder import building
from refluid.compiler.graph import Graph, Node, Value, walk
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag
from refluid.ops.autodiff.tape import track
from refluid.ops.state.storage import prepack

MOST_SEPARATE_LOOKUPS = 8


def share_tables(graph: Graph) -> None:
    """Adding them one by one costs the size of the table, or of all earlier lookups, each time.

    The lookup's kernel collects them with a packed table.
    """
    tracked = {node.output for node in graph.nodes if node.op is track}
    loops = [node for node in graph.walk() if node.body and node.body.repeats]
    repeated = set(walk(loops))
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in graph.walk():
        if Tag.LOOKUP in node.op.tags and node["W"] in tracked:
            readers[node["W"]].append(node)
    additions: dict[Value, list[Node]] = {}
    for table, nodes in readers.items():
        if len(nodes) > MOST_SEPARATE_LOOKUPS or repeated.intersection(nodes):
            with building([]) as additions[table]:
                shared = bind(prepack, table)
            for node in nodes:
                node["W"] = shared
    graph.insert_after(additions)
