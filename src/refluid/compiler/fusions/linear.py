"""Fuses a matmul with its bias and its activation."""

from refluid.compiler.graph import Node, Value
from refluid.compiler.pattern import Op, PatternPass, Var
from refluid.core.interpreter import bind
from refluid.ops.math.linear import fc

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
