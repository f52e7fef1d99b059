"""Finds layer norm where it is spelt out, and joins it to the sum before it."""

from refluid.compiler.broadcasting import broadcasts_like_numpy
from refluid.compiler.graph import Graph, Node, Value
from refluid.compiler.passes.dead_code import remove_dead_code
from refluid.compiler.pattern import Op, Pattern, PatternPass, Var
from refluid.core.interpreter import bind
from refluid.core.shapes import shapes_fit
from refluid.ops.nn.norms import layer_norm
from refluid.ops.nn.residual_norm import add_layer_norm
from refluid.ops.tensor.creation import constant


def _mean(x: Pattern, name: str) -> Pattern:
    return Op("reduce_mean", X=x, keep_dim=True, reduce_all=False, out_dtype=None).named(name)


def _centered(name: str) -> Pattern:
    """The subtraction may be written once or twice."""
    mean = _mean(Var("x"), f"{name}_mean")
    return Op("elementwise_sub", X=Var("x"), Y=mean, axis=lambda axis: axis <= 0)


_VARIANCE = _mean(
    Op("square", X=_centered("first"))
    | Op("pow", X=_centered("first"), FactorTensor=None, factor=2)
    | Op("elementwise_mul", X=_centered("first"), Y=_centered("first")),
    "variance",
)
_EPSILON = Op("fill_constant", ShapeTensor=None, ShapeTensorList=None, ValueTensor=None).named(
    "fill"
) | Op("fill_constant_batch_size_like", Input=_VARIANCE, input_dim_idx=0, output_dim_idx=0).named(
    "fill"
)
_PADDED = Op("scale", X=_VARIANCE, ScaleTensor=None, scale=1).named("padded") | Op(
    "elementwise_add", X=_VARIANCE, Y=_EPSILON
).named("padded")


def fuse_layer_norms(graph: Graph) -> None:
    if any(node.type == "reduce_mean" for node in graph.walk()):
        _formula(graph)
        remove_dead_code(graph)
    _affine(graph)


# The centered values are read twice, and stay if anything else reads them.
_formula = PatternPass("formula", exclusive=False)


@_formula.rewrites(
    Op("elementwise_mul", X=_centered("second"), Y=Op("rsqrt", X=_PADDED), axis=lambda a: a <= 0)
    | Op("elementwise_div", X=_centered("second"), Y=Op("sqrt", X=_PADDED), axis=lambda a: a <= 0)
)
def _normalize(
    x: Value, first_mean: Node, second_mean: Node, variance: Node, padded: Node, fill: Node | None
) -> Value | None:
    rank = x.spec.rank
    if rank < 2 or not x.spec.dtype.is_floating:
        return None
    means = first_mean, second_mean, variance
    axes = [sorted({axis % rank for axis in mean.attrs["dim"]}) for mean in means]
    begin = rank - len(axes[0])
    if not 0 < begin < rank or any(each != list(range(begin, rank)) for each in axes):
        return None
    if fill is None:
        epsilon = padded.attrs["bias"]
    elif fill.output.spec.shape == (1,) or (
        fill.type != "fill_constant"
        and fill.output.spec.shape[1:] == variance.output.spec.shape[1:]
    ):
        epsilon = constant(fill.attrs["value"], fill.attrs["str_value"], fill.attrs["dtype"])
    else:
        return None
    return bind(layer_norm, x, epsilon=epsilon, begin_norm_axis=begin)


_affine = PatternPass("affine")


@_affine.rewrites(
    Op("elementwise_mul", X=Op("layer_norm", Scale=None, Bias=None).named("norm"), Y=Var("y"))
    | Op("elementwise_mul", X=Var("y"), Y=Op("layer_norm", Scale=None, Bias=None).named("norm"))
    | Op("elementwise_add", X=Op("layer_norm", Bias=None).named("norm"), Y=Var("y")),
    source="norm",
)
def _scale_or_shift(root: Node, norm: Node, y: Value) -> Value | None:
    x, begin = norm["X"].spec, norm.attrs["begin_norm_axis"]
    if not (y.spec.rank == 1 and y.spec.shape == x.shape[begin:] != (-1,)):
        return None
    if root.attrs["axis"] not in (-1, begin) or root.output.spec.lod_level != x.lod_level:
        return None
    return norm.replace(**{"Scale" if root.type == "elementwise_mul" else "Bias": y})


# elementwise_add and layer_norm become one pass over each row.
fuse_residuals = PatternPass("fuse_residuals")


@fuse_residuals.rewrites(
    Op("layer_norm", X=Op("elementwise_add", X=Var("x"), Y=Var("y")).named("add"))
)
def _add_residual(root: Node, add: Node, x: Value, y: Value) -> Value | None:
    if not (broadcasts_like_numpy(add) and shapes_fit(x.spec.shape, y.spec.shape)):
        return None
    return bind(add_layer_norm, x, y, root["Scale"], root["Bias"], **root.attrs)
