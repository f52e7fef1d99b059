"""The driver that every fusion shares: a rule looks back from a node, and may replace it."""

from collections.abc import Callable, Sequence

from refluid.compiler.graph import Graph, Node, Value


class Producers:
    """Finds the nodes that a rule may absorb into the one it is looking at."""

    def __init__(self, graph: Graph) -> None:
        self.uses = graph.use_counts()
        self.constant_state = graph.constant_state()
        self._nodes: dict[Value, Node] = {}

    def of(self, value: Value | None, *types: str) -> Node | None:
        """The node of one of these types that gives `value`, whoever else reads it."""
        node = self._nodes.get(value) if value else None
        return node if node and node.type in types else None

    def only_for(self, value: Value | None, *types: str) -> Node | None:
        """The same, if nothing else needs that node."""
        node = self.of(value, *types)
        return node if node and sum(self.uses[each] for each in node.results()) == 1 else None

    def saw(self, node: Node) -> None:
        if node.updates:
            self.forget()
        self._nodes.update(dict.fromkeys(node.results(), node))

    def forget(self) -> None:
        self._nodes.clear()


# Returns None, or the nodes to stand in the node's place and write its outputs.
Rule = Callable[[Node, Producers], Sequence[Node] | None]


def rewrite(graph: Graph, rule: Rule) -> None:
    """Apply a rule to each node in order, never across a body's edge or an in-place update.

    A rule sees the nodes that it made earlier. Those that it absorbed are left as dead code.
    """
    producers = Producers(graph)
    for region in graph.regions():
        producers.forget()
        rewritten: list[Node] = []
        for node in region:
            for each in rule(node, producers) or [node]:
                producers.saw(each)
                rewritten.append(each)
        region[:] = rewritten
