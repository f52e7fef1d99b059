"""Folds a fixed scale and shift of each channel into the convolution before it."""

from refluid.compiler.fusions.images import channel_axis, is_channel_bias, is_frozen
from refluid.compiler.graph import Graph, Node, Value
from refluid.compiler.pattern import Op, PatternPass, Var
from refluid.core.interpreter import bind
from refluid.ops.math.elementwise import elementwise_add
from refluid.ops.vision.fused import fold_into_filter
from refluid.ops.vision.normalization import batch_norm

_FILTER = Var("weight", constant=True)
_CONV = Op("conv2d", "depthwise_conv2d", "conv3d", "conv2d_transpose", Filter=_FILTER).named("conv")
_BIASED = _CONV | Op("elementwise_add", X=_CONV, Y=Var("own_bias", constant=True)).named("add")
_AFFINE = {"X": _BIASED, "Scale": Var("scale", constant=True), "Bias": Var("bias", constant=True)}
_STATISTICS = {"Mean": Var("mean", constant=True), "Variance": Var("variance", constant=True)}
_folding = PatternPass("folding")


def fold_batch_norms(graph: Graph) -> None:
    """A frozen batch_norm or an affine_channel becomes new filters and a bias, made once."""
    _leave_statistics_alone(graph)
    _folding(graph)


def _leave_statistics_alone(graph: Graph) -> None:
    """A frozen batch norm writes back what it read, which would hide that this is constant."""
    unchanged: dict[Value, Value] = {}
    for node in graph.walk():
        if node.op is batch_norm and is_frozen(node):
            y, mean, variance = node.outputs
            unchanged |= {mean: node["Mean"], variance: node["Variance"]}
            node.outputs = [y, None, None]
    if unchanged:
        graph.substitute(unchanged)
        graph.writes = {n: v for n, v in graph.writes.items() if v is not graph.state.get(n)}


_RESHAPED = Op("reshape2", X=Var("bias", rank=1, constant=True), Shape=None, ShapeTensor=None)


@_folding.rewrites(Op("elementwise_add", X=_CONV, Y=_RESHAPED.named("reshape"), axis=-1))
def _flatten_bias(conv: Node, reshape: Node, bias: Value) -> Value | None:
    """PaddlePaddle 2 reshapes a bias so that it broadcasts."""
    shape, rank = list(reshape.attrs["shape"]), conv["Filter"].spec.rank
    axis = channel_axis(conv.attrs["data_format"], rank)
    if len(shape) != rank or shape.pop(axis) not in (-1, *bias.spec.shape) or set(shape) != {1}:
        return None
    return bind(elementwise_add, conv.output, bias, axis=axis)


@_folding.rewrites(
    Op("batch_norm", **_AFFINE, **_STATISTICS) | Op("affine_channel", **_AFFINE), source="conv"
)
def _fold(
    root: Node,
    conv: Node,
    add: Node | None,
    weight: Value,
    own_bias: Value | None,
    scale: Value,
    bias: Value,
    mean: Value | None,
    variance: Value | None,
) -> Value | None:
    rank, layout = weight.spec.rank, root.attrs["data_layout"]
    if root.op is not batch_norm and layout != "NCHW":
        layout = "NHWC"  # What AnyLayout means to affine_channel.
    axis, given = channel_axis(layout, rank), (weight, own_bias, scale, bias, mean, variance)
    transposed = conv.type == "conv2d_transpose"
    if (
        (root.op is batch_norm and not is_frozen(root))
        or axis != channel_axis(conv.attrs["data_format"], rank)
        or (transposed and conv.attrs["groups"] > 1)
        or (add and not is_channel_bias(add, conv))
        or any(value and value.spec.dtype is not weight.spec.dtype for value in given)
    ):
        return None
    epsilon = root.attrs.get("epsilon", 0.0)
    weight, bias = bind(fold_into_filter, *given, epsilon=epsilon, transposed=transposed)
    return bind(elementwise_add, conv.replace(Filter=weight), bias, axis=axis)
