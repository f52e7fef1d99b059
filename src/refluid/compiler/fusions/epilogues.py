"""What the passes on images share: how to recognise a bias, a residual and an activation."""

from refluid.compiler.graph import Node, Value, make_node
from refluid.compiler.pattern import Producers
from refluid.kernels import IDENTITY, Epilogue
from refluid.ops.vision.layouts import CHANNELS_LAST

CONV2D = ("conv2d", "depthwise_conv2d")


def channel_axis(layout: str, rank: int) -> int:
    return rank - 1 if layout in CHANNELS_LAST else 1


def adds_bias(add: Node, conv: Node, weight: Value) -> bool:
    """Whether an elementwise_add of a convolution's result adds one number to each channel."""
    rank, bias = weight.spec.rank, add.inputs[1].spec
    axis = rank - 1 if add.attrs["axis"] == -1 else add.attrs["axis"]
    one_a_channel = bias.shape == weight.spec.shape[:1] and bias.dtype == weight.spec.dtype
    return one_a_channel and axis == channel_axis(conv.attrs["data_format"], rank)


def fuse_epilogue(fused_type: str, node: Node, producers: Producers) -> list[Node] | None:
    """Merge a sum or an activation into the fused node before it.

    The first inputs of such a node are the image, the residual and the source of its LoD.
    """

    def unfinished(value: Value) -> Node | None:
        fused = producers.of(value, fused_type)
        ours = fused and producers.uses[value] == 1 and fused.output is value
        return fused if fused and ours and fused.attrs["epilogue"] == IDENTITY else None

    def extended(fused: Node, inputs: list[Value], **attrs: Epilogue) -> list[Node]:
        outputs = [node.output, *fused.outputs[1:]]
        return [make_node(fused_type, inputs, outputs, fused.source, **fused.attrs | attrs)]

    if (epilogue := _rectifier(node)) and (fused := unfinished(node.inputs[0])):
        return extended(fused, fused.inputs, epilogue=epilogue)
    if node.type == "elementwise_add" and node.attrs["axis"] in (-1, 0) and _alike(*node.inputs):
        first, second = node.inputs
        if (fused := unfinished(first)) and not fused.inputs[1]:
            return extended(fused, [fused.inputs[0], second, *fused.inputs[2:]])
        if (fused := unfinished(second)) and not fused.inputs[1]:
            return extended(fused, [fused.inputs[0], first, first, *fused.inputs[3:]])
    return None


def _alike(first: Value, second: Value) -> bool:
    return first.spec.rank == second.spec.rank > 0 and first.spec.dtype is second.spec.dtype


def _rectifier(node: Node) -> Epilogue | None:
    if node.type == "relu":
        return Epilogue(slope=0.0)
    if node.type == "relu6" and node.attrs["threshold"] > 0:
        return Epilogue(slope=0.0, cap=node.attrs["threshold"])
    if node.type == "leaky_relu" and 0 <= node.attrs["alpha"] <= 1:
        return Epilogue(slope=node.attrs["alpha"])
    return None
