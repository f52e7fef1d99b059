"""Runs chains of convolutions with the channels last in memory, whatever the shapes say."""

from refluid.compiler.graph import Node, Value
from refluid.compiler.pattern import Op, PatternPass, Var
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag
from refluid.ops.vision.fused import to_channels_last
from refluid.ops.vision.layouts import CHANNELS_LAST

# Convert each convolution's input. Operators keep the layout, so few conversions copy.
put_channels_last = PatternPass("put_channels_last")


@put_channels_last.rewrites(
    Op(Tag.CONVOLUTION, Input=Var("x"), data_format=lambda given: given not in CHANNELS_LAST)
)
def _convert_input(root: Node, x: Value) -> Value:
    return root.replace(Input=bind(to_channels_last, x))
