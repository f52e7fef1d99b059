"""What passes ask about an elementwise operator's operands."""

from refluid.compiler.graph import Node


def broadcasts_like_numpy(node: Node) -> bool:
    """Whether its `axis` lines the operands up at their ends."""
    ranks = node["X"].spec.rank, node["Y"].spec.rank
    return all(ranks) and node.attrs["axis"] in (-1, abs(ranks[0] - ranks[1]))
