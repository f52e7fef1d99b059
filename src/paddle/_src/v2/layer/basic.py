"""Inputs, dense layers, and layers that join or pass on others."""

from collections.abc import Sequence
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import as_list, default_main_program
from paddle._src.v2.activation import Base, Linear, Tanh
from paddle._src.v2.attr import Extra, Param
from paddle._src.v2.builder import NetworkBuilder, row_sums, total
from paddle._src.v2.config_base import (
    Bias,
    Fields,
    Layer,
    layers_by_name,
    layers_in,
    named,
    new_layer,
    unless_refused,
)
from paddle._src.v2.data_feeder import feed_names
from paddle._src.v2.data_type import DataType, InputType
from paddle._src.v2.layer.projections import Projection, define_projected, mixed, table_projection
from paddle._src.v2.network import feed_variable
from paddle._src.v2.topology import Topology

__all__ = [
    "addto",
    "concat",
    "data",
    "dropout",
    "embedding",
    "eos",
    "factorization_machine",
    "fc",
    "get_layer",
    "get_output",
    "max_id",
    "multiplex",
    "parse_network",
    "print",
    "printer",
    "sampling_id",
]

_FED_FIELDS = {
    DataType.Dense: ["value"],
    DataType.Index: ["id"],
    DataType.SparseNonValue: ["columns"],
    DataType.SparseValue: ["columns", "entries"],
}


def data(
    name: str,
    type: InputType,
    depth: int | None = None,
    height: int | None = None,
    width: int | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """An input of the network, which each sample fills from one of its columns.

    Args:
        name: The key of its column in `feeding`.
        type: A type from `data_type`. It gives the layer its size and says if it is a sequence.
        depth, height, width: The shape of an image or a volume. The channels are the rest of the
            size. Without them, image layers take the image to be about square.

    >>> image = layer.data("image", data_type.dense_vector(3 * 8 * 8), height=8, width=8)
    >>> image.size, image.num_filters
    (192, 3)
    """
    if not isinstance(type, InputType):
        raise TypeError(f"{name}: type takes one from data_type, such as dense_vector(10)")
    layer = new_layer("data", name, [], type.dim)
    layer.data_type, layer.kind, layer.level = type, type.type, type.seq_type
    if height and width:
        layer.frame = depth or 0, height, width
        layer.num_filters, rest = divmod(layer.size, layer.depth * height * width)
        layer.require(not rest, f"{layer.size} values are not images of {height} by {width}")

    def lower(at: NetworkBuilder) -> Fields:
        block, fields = default_main_program().global_block(), _FED_FIELDS[type.type]
        return {
            field: block.create_var(
                name=feed_variable(feed, at.parameters),
                shape=[-1, layer.size if field == "value" else 1],
                dtype="int64" if field in ("id", "columns") else "float32",
                lod_level=layer.level + ("columns" in fields),
                stop_gradient=True,
                is_data=True,
                need_check_feed=True,
            )
            for field, feed in zip(fields, feed_names(name, type))
        }

    return layer.define(lower, layer_attr)


def one_for_each(layer: Layer, param_attr: Any, count: int) -> Sequence[Param | None]:
    """The attributes of the weights of `count` inputs, from one attribute or a list."""
    if isinstance(param_attr, list | tuple):
        layer.require(len(param_attr) == count, f"{count} inputs need {count} param_attr")
        return param_attr
    return [param_attr] * count


def fc(
    input: Any,
    size: int,
    act: Base | None = None,
    name: str | None = None,
    param_attr: Any = None,
    bias_attr: Bias = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """A fully connected layer: `act(input @ W + b)`.

    Args:
        input: A layer, or a list of them. Each gets its own W, and the products are summed.
        size: The number of outputs.
        act: Tanh by default.
        param_attr: The `Param` of W, which is [input.size, size], or a list with one for each
            input.

    >>> x = layer.data("x", data_type.dense_vector(8))
    >>> hidden = layer.fc(x, 3, paddle.activation.Relu(), name="hidden")
    >>> paddle.parameters.create(hidden).get_shape("_hidden.w0")
    (8, 3)
    """
    layer = new_layer("fc_layer", name, input, size, act or Tanh())
    attrs = one_for_each(layer, param_attr, len(layer.parents))
    terms = [
        (x, layer.weight(index, [x.size, layer.size], attr))
        for index, (x, attr) in enumerate(zip(layer.parents, attrs))
    ]
    return layer.define(
        lambda at: total(at.times(x, at.weight(matrix)) for x, matrix in terms),
        layer_attr,
        unless_refused(bias_attr),
    )


def embedding(
    input: Layer,
    size: int,
    name: str | None = None,
    param_attr: Param | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """A learned row for each integer, and zeros for -1.

    Args:
        input: Integers, or sequences of them.
        size: The width of a row.
        param_attr: The `Param` of the table, which is [input.size, size].

    >>> words = layer.data("words", data_type.integer_value_sequence(100))
    >>> vectors = layer.embedding(words, 16)
    >>> paddle.infer(vectors, paddle.parameters.create(vectors), [([4, 7, 9],)]).shape
    (3, 16)
    """
    table = table_projection(input, size, param_attr)
    return mixed(size, table, named(name, "embedding"), layer_attr=layer_attr)


def factorization_machine(
    input: Layer,
    factor_size: int,
    act: Base | None = None,
    name: str | None = None,
    param_attr: Param | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """`sum(dot(V[i], V[j]) * input[i] * input[j])` over the pairs of columns with i < j.

    Args:
        input: Dense or sparse rows. Each gives one number.
        factor_size: The width of the learned V, which is [input.size, factor_size].
    """
    layer = new_layer("factorization_machine", name, input, 1, act or Linear())
    factors = layer.weight(0, [input.size, factor_size], param_attr)

    def lower(at: NetworkBuilder) -> Any:
        matrix = at.weight(factors)
        pairs = layers.square(at.times(input, matrix)) - at.times(input, matrix, squared=True)
        return row_sums(pairs) * 0.5

    return layer.define(lower, layer_attr)


def addto(
    input: Any,
    act: Base | None = None,
    name: str | None = None,
    bias_attr: Bias = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """`act(sum(input) + b)`, for a list of layers of one size. By default there is no bias.

    >>> x = layer.data("x", data_type.dense_vector(8))
    >>> doubled = layer.addto([x, x])
    >>> paddle.infer(doubled, paddle.parameters.create(doubled), [(range(8),)])
    array([[ 0.,  2.,  4.,  6.,  8., 10., 12., 14.]], dtype=float32)
    """
    layer = new_layer("addto", name, input, act=act or Linear())
    for x in layer.parents:
        layer.require_size(x, layer.size)
        layer.num_filters = x.num_filters or layer.num_filters
        layer.frame = x.frame if x.height else layer.frame
    return layer.define(lambda at: total(at.alike(layer.parents, 1)), layer_attr, bias_attr)


def dropout(input: Layer, dropout_rate: float, name: str | None = None) -> Layer:
    """Zero each value with the probability `dropout_rate` in training.

    Testing multiplies by `1 - dropout_rate` instead.
    """
    return addto(input, name=named(name, "dropout"), layer_attr=Extra(drop_rate=dropout_rate))


def concat(
    input: Any,
    act: Base | None = None,
    name: str | None = None,
    layer_attr: Extra | None = None,
    bias_attr: Bias = None,
) -> Layer:
    """Layers, or projections, side by side. Images of one height and width join their channels.

    By default there is no bias.

    >>> x = layer.data("x", data_type.dense_vector(8))
    >>> layer.concat([x, layer.fc(x, 3)]).size
    11
    """
    parts = as_list(input)
    if parts and all(isinstance(part, Projection) for part in parts):
        inputs = [x for part in parts for x in part.inputs]
        layer = new_layer("concat", name, inputs, sum(p.size for p in parts), act or Linear())
        layer.require(all(part.size for part in parts), "each projection needs a size")
        lowers = [part.bind(layer, index, part.size) for index, part in enumerate(parts)]
        return define_projected(
            layer,
            parts,
            lambda at: layers.concat([lower(at) for lower in lowers], 1),
            layer_attr,
            bias_attr,
        )
    size = sum(x.size for x in layers_in(parts, "concat"))
    layer = new_layer("concat", name, parts, size, act or Linear())
    layer.frame = parts[0].frame
    return layer.define(lambda at: layers.concat(at.alike(parts, 2), 1), layer_attr, bias_attr)


def multiplex(
    input: Sequence[Layer], name: str | None = None, layer_attr: Extra | None = None
) -> Layer:
    """Take each row from the candidate that the first layer numbers.

    Args:
        input: A layer of integers, and then the candidates, which have one size and count from 0.
    """
    index, *candidates = input
    layer = new_layer("multiplex_layer", name, input, candidates[0].size)
    for x in candidates:
        layer.require_size(x, layer.size)
    return layer.define(
        lambda at: layers.multiplex(
            [at.rows(x) for x in candidates], layers.cast(at.ids(index), "int32")
        ),
        layer_attr,
    )


def max_id(input: Layer, name: str | None = None, layer_attr: Extra | None = None) -> Layer:
    """The column of each row's greatest value. Its field 'prob' is that value.

    >>> scores = layer.data("scores", data_type.dense_vector(3))
    >>> best = layer.max_id(scores)
    >>> paddle.infer(best, paddle.parameters.create(best), [([1, 5, 2],)], field="id").tolist()
    [1]
    """
    layer = new_layer("maxid_layer", name, input)
    layer.kind = DataType.Index
    return layer.define(
        lambda at: dict(zip(("prob", "id"), layers.topk(at.rows(input), 1))), layer_attr
    )


def sampling_id(input: Layer, name: str | None = None, layer_attr: Extra | None = None) -> Layer:
    """For each row of probabilities, a column that is drawn with them."""
    layer = new_layer("sampling_id_layer", name, input)
    layer.kind = DataType.Index
    return layer.define(
        lambda at: {"id": layers.reshape(layers.sampling_id(at.rows(input)), [-1, 1])}, layer_attr
    )


def eos(
    input: Layer, eos_id: int, name: str | None = None, layer_attr: Extra | None = None
) -> Layer:
    """1 where an integer is `eos_id`, and else 0."""
    layer = new_layer("eos_layer", name, input, 2)
    layer.kind = DataType.Index
    return layer.define(
        lambda at: {"id": layers.cast(at.ids(input) == eos_id, "int64")}, layer_attr
    )


def get_output(
    input: Layer, arg_name: str, name: str | None = None, layer_attr: Extra | None = None
) -> Layer:
    """Another result of a layer: the 'state' of an `lstm_step`, or the 'mask' of an `img_pool`.

    Args:
        arg_name: The name of that result, or "default" for the layer's own.
    """
    layer = new_layer("get_output_layer", name, input)
    layer.require(arg_name in input.outputs, f"{input.name!r} has only {input.outputs}")
    field = "value" if arg_name == "default" else arg_name
    if field == "mask":
        return layer.define(lambda at: layers.cast(at.fields[input][field], "float32"), layer_attr)
    return layer.define(lambda at: at.fields[input][field], layer_attr)


def printer(input: Any, format: str | None = None, name: str | None = None) -> Layer:
    """Print layers as the network runs, after the text of `format`. The result is the first."""
    layer = new_layer("print", name, input)
    first = layer.parents[0]
    layer.kind, layer.level = first.kind, first.level
    texts = format.split("%s") if format else [f"layer={x.name}" for x in layer.parents]
    layer.require(len(texts) >= len(layer.parents), "format needs a %s for each input")

    def lower(at: NetworkBuilder) -> Fields:
        for x, text in zip(layer.parents, texts):
            layers.Print(at.any(x), message=text, summarize=-1, print_phase="forward")
        return at.fields[first]

    return layer.define(lower)


print = printer


def get_layer(name: str) -> Layer | None:
    """The latest layer of a name."""
    return layers_by_name.get(name)


def parse_network(output_layers: Any, extra_layers: Any = None) -> Topology:
    """The network behind some layers. Printing it lists its layers and parameters.

    Args:
        output_layers: A layer or a list of them.
        extra_layers: More layers to include, which are not outputs.
    """
    return Topology(output_layers, extra_layers)
