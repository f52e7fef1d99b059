"""Fuses a matmul with its bias and its activation, and stacks such layers."""

from refluid.compiler.graph import Graph, Node, Value
from refluid.compiler.pattern import Op, PatternPass, Var
from refluid.core.interpreter import bind
from refluid.ops.math.linear import fc, fc_stack
from refluid.ops.state.storage import prepack

_X, _WEIGHT = Var("x"), Var("weight", rank=2)


# mul or matmul, elementwise_add and relu, tanh or sigmoid become one fc.
fuse_linear = PatternPass("fuse_linear")


@fuse_linear.rewrites(
    Op("mul", X=_X, Y=_WEIGHT, y_num_col_dims=1)
    | Op("matmul", X=_X, Y=_WEIGHT, transpose_x=False, transpose_y=False, alpha=1)
)
def _matmul(root: Node, x: Value, weight: Value) -> Value:
    return bind(fc, x, weight, in_num_col_dims=root.attrs.get("x_num_col_dims", -1))


@fuse_linear.rewrites(
    Op("elementwise_add", X=Op("fc", Bias=None, activation_type="").named("layer"), Y=Var("bias")),
    source="layer",
)
def _bias(root: Node, layer: Node, bias: Value) -> Value | None:
    along_columns = root.attrs["axis"] in (-1, layer.attrs["in_num_col_dims"])
    one_a_column = bias.spec.shape == layer["W"].spec.shape[1:] != (-1,)
    return layer.replace(Bias=bias) if along_columns and one_a_column else None


@fuse_linear.rewrites(
    Op("relu", "tanh", "sigmoid", X=Op("fc", activation_type="").named("layer")), source="layer"
)
def _activation(root: Node, layer: Node) -> Value:
    return layer.replace(activation_type=root.type)


def stack_linear_layers(graph: Graph) -> None:
    """Layers that follow one another become one call, which saves work on the tape."""
    # A packed weight is frozen, or has a loop's own gradient.
    packed = {node.output for node in graph.walk() if node.op is prepack}

    stacking = PatternPass("stacking")

    @stacking.rewrites(Op("fc", Input=Op("fc", "fc_stack").named("below")), source="below")
    def stacked(root: Node, below: Node) -> Value | None:
        weights, biases, activations = (a + b for a, b in zip(_layers(below), _layers(root)))
        axes = root.attrs["in_num_col_dims"]
        if axes != below.attrs["in_num_col_dims"] or packed.intersection(weights):
            return None
        return bind(
            fc_stack, below["Input"], weights, biases, in_num_col_dims=axes, activations=activations
        )

    stacking(graph)


def _layers(node: Node) -> tuple[list, list, list]:
    if node.op is fc_stack:
        return node["W"], node["Bias"], node.attrs["activations"]
    return [node["W"]], [node["Bias"]], [node.attrs["activation_type"] or "identity"]
