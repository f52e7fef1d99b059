"""Runs chains of convolutions with the channels last in memory, whatever the shapes say."""

from refluid.compiler.graph import Graph, Node, Value
from refluid.compiler.pattern import Op, Var, rewrite, rewrites
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag
from refluid.ops.vision.fused import to_channels_last
from refluid.ops.vision.layouts import CHANNELS_LAST


def put_channels_last(graph: Graph) -> None:
    """Convert each convolution's input. Operators keep the layout, so few conversions copy."""
    rewrite(graph, _convert_input)


@rewrites(Op(Tag.CONVOLUTION, Input=Var("x"), data_format=lambda given: given not in CHANNELS_LAST))
def _convert_input(root: Node, x: Value) -> Value:
    return root.replace(Input=bind(to_channels_last, x))
