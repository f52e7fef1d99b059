"""Layers that compute on rows, and have few parameters or none."""

from collections.abc import Callable, Sequence

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.v2.activation import Base, Linear
from paddle._src.v2.attr import Extra, Param
from paddle._src.v2.builder import NetworkBuilder, row_sums
from paddle._src.v2.config_base import Bias, Layer, new_layer, unless_refused

__all__ = [
    "clip",
    "convex_comb",
    "cos_sim",
    "dot_prod",
    "interpolation",
    "l2_distance",
    "linear_comb",
    "out_prod",
    "power",
    "repeat",
    "row_l2_norm",
    "scale_shift",
    "scaling",
    "slope_intercept",
    "sum_to_one_norm",
    "trans",
]


def _of_rows(layer: Layer, formula: Callable[..., Variable], extra: Extra | None = None) -> Layer:
    """Define a layer by a function of its inputs' matrices."""
    return layer.define(lambda at: formula(*map(at.rows, layer.parents)), extra)


def _lengths(x: Variable) -> Variable:
    return layers.sqrt(row_sums(layers.square(x)))


def slope_intercept(
    input: Layer,
    name: str | None = None,
    slope: float = 1.0,
    intercept: float = 0.0,
    layer_attr: Extra | None = None,
) -> Layer:
    """`slope * input + intercept`."""
    layer = new_layer("slope_intercept_layer", name, input)
    return _of_rows(layer, lambda x: layers.scale(x, float(slope), float(intercept)), layer_attr)


def scale_shift(
    input: Layer, name: str | None = None, param_attr: Param | None = None, bias_attr: Bias = None
) -> Layer:
    """`w * input + b`, where w and b are each one learned number."""
    layer = new_layer("scale_shift", name, input)
    scale = layer.weight(0, [1, 1], param_attr)
    shift = layer.bias_weight(unless_refused(bias_attr), [1, 1])
    return layer.define(
        lambda at: at.rows(input) * at.weight(scale) + (at.weight(shift) if shift else 0)
    )


def clip(input: Layer, min: float, max: float, name: str | None = None) -> Layer:
    """Clamp each value to the range from `min` to `max`."""
    layer = new_layer("clip", name, input)
    layer.require(min < max, "min must be less than max")

    def lower(at: NetworkBuilder) -> Variable:
        op_type = "v2_clip" if at.training else "clip"
        return emit(op_type, X=at.rows(input), min=float(min), max=float(max))

    return layer.define(lower)


def scaling(
    input: Layer, weight: Layer, name: str | None = None, layer_attr: Extra | None = None
) -> Layer:
    """Each row times its one number in `weight`.

    >>> x = layer.data("x", data_type.dense_vector(8))
    >>> weight = layer.data("weight", data_type.dense_vector(1))
    >>> scaled = layer.scaling(x, weight)
    >>> paddle.infer(scaled, paddle.parameters.create(scaled), [(np.ones(8), [3])])
    array([[3., 3., 3., 3., 3., 3., 3., 3.]], dtype=float32)
    """
    layer = new_layer("scaling_layer", name, [input, weight])
    layer.require_size(weight, 1)
    return _of_rows(layer, lambda x, w: x * w, layer_attr)


def power(
    input: Layer, weight: Layer, name: str | None = None, layer_attr: Extra | None = None
) -> Layer:
    """Each row to the power of its one number in `weight`."""
    layer = new_layer("power_layer", name, [input, weight])
    layer.require_size(weight, 1)
    return _of_rows(layer, lambda x, w: x**w, layer_attr)


def interpolation(
    input: Sequence[Layer], weight: Layer, name: str | None = None, layer_attr: Extra | None = None
) -> Layer:
    """`weight * a + (1 - weight) * b`, for `input=[a, b]` and one weight a row."""
    first, second = input
    layer = new_layer("interpolation_layer", name, [first, second, weight])
    layer.require_size(second, first.size)
    layer.require_size(weight, 1)
    return _of_rows(layer, lambda a, b, w: a * w + b * (1 - w), layer_attr)


def dot_prod(
    input1: Layer, input2: Layer, name: str | None = None, layer_attr: Extra | None = None
) -> Layer:
    """The inner product of each row of `input1` with the same row of `input2`. Its size is 1."""
    layer = new_layer("dot_prod_layer", name, [input1, input2], 1)
    layer.require_size(input2, input1.size)
    return _of_rows(layer, lambda a, b: row_sums(a * b), layer_attr)


def out_prod(
    input1: Layer, input2: Layer, name: str | None = None, layer_attr: Extra | None = None
) -> Layer:
    """The outer product of each row of `input1` with the same row of `input2`, flattened."""
    layer = new_layer("out_prod_layer", name, [input1, input2], input1.size * input2.size)

    def formula(a: Variable, b: Variable) -> Variable:
        return layers.flatten(layers.matmul(layers.unsqueeze(a, [2]), layers.unsqueeze(b, [1])))

    return _of_rows(layer, formula, layer_attr)


def l2_distance(
    x: Layer, y: Layer, name: str | None = None, layer_attr: Extra | None = None
) -> Layer:
    """The Euclidean distance of each row of `x` from the same row of `y`. Its size is 1."""
    layer = new_layer("l2_distance_layer", name, [x, y], 1)
    layer.require_size(y, x.size)
    return _of_rows(layer, lambda a, b: _lengths(a - b), layer_attr)


def cos_sim(
    a: Layer,
    b: Layer,
    scale: float = 1,
    size: int = 1,
    name: str | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """`scale` times the cosine of a row of `a` with each of the `size` vectors in one of `b`.

    >>> a = layer.data("a", data_type.dense_vector(2))
    >>> b = layer.data("b", data_type.dense_vector(4))
    >>> cosines = layer.cos_sim(a, b, scale=5, size=2)
    >>> paddle.infer(cosines, paddle.parameters.create(cosines), [([1, 0], [2, 0, 0, 3])])
    array([[5., 0.]], dtype=float32)
    """
    layer = new_layer("cos_sim", name, [a, b], size)
    layer.require_size(b, a.size * size)

    def formula(x: Variable, y: Variable) -> Variable:
        if size == 1:
            return layers.cos_sim(x, y) * scale
        pairs = [layers.reshape(each, [-1, a.size]) for each in (layers.expand(x, [1, size]), y)]
        return layers.reshape(layers.cos_sim(*pairs), [-1, size]) * scale

    return _of_rows(layer, formula, layer_attr)


def linear_comb(
    weights: Layer,
    vectors: Layer,
    size: int | None = None,
    name: str | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """The sum of the vectors in a row of `vectors`, each times its number in `weights`.

    Args:
        size: The width of a vector, and of the result. By default `vectors.size / weights.size`.
    """
    size = size or vectors.size // weights.size
    layer = new_layer("linear_comb_layer", name, [weights, vectors], size)
    layer.require_size(vectors, weights.size * layer.size)

    def formula(w: Variable, x: Variable) -> Variable:
        return layers.reduce_sum(layers.reshape(x, [-1, weights.size, layer.size]) * w, 1)

    return _of_rows(layer, formula, layer_attr)


convex_comb = linear_comb


def row_l2_norm(input: Layer, name: str | None = None, layer_attr: Extra | None = None) -> Layer:
    """Each row over its length."""
    layer = new_layer("row_l2_norm_layer", name, input)
    return _of_rows(layer, lambda x: x / _lengths(x), layer_attr)


def sum_to_one_norm(
    input: Layer, name: str | None = None, layer_attr: Extra | None = None
) -> Layer:
    """Each row over its sum."""
    layer = new_layer("sum_to_one_norm_layer", name, input)
    return _of_rows(layer, lambda x: x / row_sums(x), layer_attr)


def repeat(
    input: Layer,
    num_repeats: int,
    as_row_vector: bool = True,
    act: Base | None = None,
    name: str | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """Repeat each row `num_repeats` times along its columns.

    Args:
        as_row_vector: True turns `a b` into `a b a b`, and False into `a a b b`.
    """
    layer = new_layer("repeat_layer", name, input, input.size * num_repeats, act or Linear())
    times = int(num_repeats)

    def formula(x: Variable) -> Variable:
        if as_row_vector:
            return layers.expand(x, [1, times])
        return layers.flatten(layers.expand(layers.unsqueeze(x, [2]), [1, 1, times]))

    return _of_rows(layer, formula, layer_attr)


def trans(input: Layer, name: str | None = None, layer_attr: Extra | None = None) -> Layer:
    """The transpose of the whole batch's matrix."""
    layer = new_layer("trans_layer", name, input)
    layer.level = 0
    return _of_rows(layer, lambda x: layers.transpose(x, [1, 0]), layer_attr)
