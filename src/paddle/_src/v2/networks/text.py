"""Convolution over text, and attention."""

from collections.abc import Mapping
from typing import Any

from paddle._src.v2 import layer
from paddle._src.v2.activation import Base, SequenceSoftmax, Tanh
from paddle._src.v2.attr import Extra, Param
from paddle._src.v2.config_base import Bias, Layer, named
from paddle._src.v2.pooling import BasePool, Sum

__all__ = [
    "dot_product_attention",
    "multi_head_attention",
    "sequence_conv_pool",
    "simple_attention",
    "text_conv_pool",
]


def sequence_conv_pool(
    input: Layer,
    context_len: int,
    hidden_size: int,
    name: str | None = None,
    context_start: int | None = None,
    pool_type: BasePool | None = None,
    context_proj_layer_name: str | None = None,
    context_proj_param_attr: Bias = False,
    fc_layer_name: str | None = None,
    fc_param_attr: Param | None = None,
    fc_bias_attr: Bias = None,
    fc_act: Base | None = None,
    pool_bias_attr: Bias = None,
    fc_attr: Extra | None = None,
    context_attr: Extra | None = None,
    pool_attr: Extra | None = None,
) -> Layer:
    """An fc over windows of `context_len` rows, and then pooling, by default Tanh and Max.

    Args:
        hidden_size: The width of the result, which has a row for each sequence.
        context_start: Where a window starts, counted from its row. By default it is centered.
        context_proj_param_attr: True or a `Param` learns the rows outside the sequence, in place of
            zeros.
        context_proj_layer_name, context_attr: The name and the `layer_attr` of the windows.
        fc_layer_name, fc_param_attr, fc_bias_attr, fc_act, fc_attr: The settings of the `fc`.
        pool_type, pool_bias_attr, pool_attr: Those of the `pooling`.

    >>> rows = layer.data("rows", data_type.dense_vector_sequence(12))
    >>> networks.sequence_conv_pool(rows, context_len=3, hidden_size=5).size
    5
    """
    name = named(name, "sequence_conv_pooling")
    context = layer.context_projection(
        input, context_len, context_start, padding_attr=context_proj_param_attr
    )
    windows = layer.mixed(
        input=context, name=context_proj_layer_name or f"{name}_conv_proj", layer_attr=context_attr
    )
    fc_name = fc_layer_name or f"{name}_conv_fc"
    hidden = layer.fc(windows, hidden_size, fc_act, fc_name, fc_param_attr, fc_bias_attr, fc_attr)
    return layer.pooling(hidden, pool_type, name, pool_bias_attr, layer_attr=pool_attr)


text_conv_pool = sequence_conv_pool


def simple_attention(
    encoded_sequence: Layer,
    encoded_proj: Layer,
    decoder_state: Layer,
    transform_param_attr: Param | None = None,
    softmax_param_attr: Param | None = None,
    weight_act: Base | None = None,
    name: str | None = None,
) -> Layer:
    """The sum of a sequence's rows, weighted by how well their projections suit a state.

        scores = weight_act(encoded_proj + decoder_state @ W) @ v
        result = sum(softmax(scores) * encoded_sequence)

    Args:
        encoded_sequence, encoded_proj: Sequences of equal lengths. The result is as wide as the
            first.
        decoder_state: A row for each sequence.
        transform_param_attr, softmax_param_attr: The `Param`s of W and of v.
        weight_act: Tanh by default.

    >>> rows = layer.data("rows", data_type.dense_vector_sequence(12))
    >>> x = layer.data("x", data_type.dense_vector(8))
    >>> networks.simple_attention(rows, layer.fc(rows, 5), x).size
    12
    """
    name = named(name, "simple_attention")
    query = layer.full_matrix_projection(decoder_state, encoded_proj.size, transform_param_attr)
    state = layer.mixed(input=query, name=f"{name}_transform")
    spread = layer.expand(state, encoded_sequence, f"{name}_expand")
    terms = [layer.identity_projection(x) for x in (spread, encoded_proj)]
    match = layer.mixed(input=terms, name=f"{name}_combine", act=weight_act or Tanh())
    return _attend(name, match, encoded_sequence, softmax_param_attr)


def dot_product_attention(
    encoded_sequence: Layer,
    attended_sequence: Layer,
    transformed_state: Layer,
    softmax_param_attr: Param | None = None,
    name: str | None = None,
) -> Layer:
    """The sum of a sequence's rows, weighted by the inner products of a state and their keys.

    Args:
        encoded_sequence, attended_sequence: The keys, and the rows that are summed.
        transformed_state: A row for each sequence, as wide as the keys.
        softmax_param_attr: The `Param` of one learned number, which scales the products before
            their softmax.
    """
    name = named(name, "dot_product_attention")
    spread = layer.expand(transformed_state, encoded_sequence, f"{name}_expand")
    match = layer.dot_prod(spread, encoded_sequence, f"{name}_dot-product")
    return _attend(name, match, attended_sequence, softmax_param_attr)


def multi_head_attention(
    query: Layer,
    key: Layer,
    value: Layer,
    key_proj_size: int,
    value_proj_size: int,
    head_num: int,
    attention_type: str,
    softmax_param_attr: Param | None = None,
    name: str | None = None,
) -> Layer:
    """Side by side, `head_num` attentions of a row over a sequence, each in its own projections.

    `attention_type` is 'dot-product attention' or 'additive attention'.

    Args:
        query: A row for each sequence of `key` and of `value`.
        key_proj_size, value_proj_size: The width of one head's queries and keys, and of its result.
        softmax_param_attr: The `Param` of each head's weights on its scores, before their softmax.
    """
    name, types = (
        named(name, "multi_head_attention"),
        ("dot-product attention", "additive attention"),
    )
    if attention_type not in types:
        raise ValueError(f"{name}: attention_type must be one of {types}, not {attention_type!r}")
    sizes = key_proj_size, key_proj_size, value_proj_size
    queries, keys, values = (
        projected(x, size * head_num, f"{name}_{role}_proj", None, False, None)
        for x, size, role in zip((query, key, value), sizes, ("query", "key", "value"))
    )
    queries, heads = layer.expand(queries, key), []
    for head in range(head_num):
        q, k, v = (
            layer.mixed(input=layer.identity_projection(x, size * head, size))
            for x, size in zip((queries, keys, values), sizes)
        )
        if attention_type == types[0]:
            products = layer.dot_prod(q, k, f"{name}_dot-product_{head}")
            scaling = f"{name}_dot-product_scaling_{head}"
            match = layer.slope_intercept(products, scaling, key_proj_size**-0.5)
        else:
            terms = [layer.identity_projection(x) for x in (q, k)]
            match = layer.mixed(input=terms, name=f"{name}_combine_{head}", act=Tanh())
        heads.append(_attend(name, match, v, softmax_param_attr, f"_{head}"))
    return layer.concat(heads)


def _attend(name: str, match: Layer, values: Layer, attr: Param | None, suffix: str = "") -> Layer:
    weights = layer.fc(
        match, 1, SequenceSoftmax(), f"{name}_softmax{suffix}", attr, bias_attr=False
    )
    scaled = layer.scaling(values, weights, f"{name}_scaling{suffix}")
    return layer.pooling(scaled, Sum(), f"{name}_pooling{suffix}")


def projected(
    input: Layer, size: int, name: str, attr: Param | None, bias: Bias, extra: Extra | None
) -> Layer:
    """The inputs of a recurrence's gates."""
    term = layer.full_matrix_projection(input, size, attr)
    return layer.mixed(input=term, name=name, bias_attr=bias, layer_attr=extra)


def both_ends(
    name: str, ways: list[Layer], last_attr: Extra | None, first_attr: Extra | None
) -> list[Layer]:
    """The final outputs of a forward and a backward recurrence."""
    return [
        layer.last_seq(ways[0], f"{name}_fw_last", layer_attr=last_attr),
        layer.first_seq(ways[1], f"{name}_bw_last", layer_attr=first_attr),
    ]


def one_way(arguments: Mapping[str, Any], way: str) -> dict[str, Any]:
    """A bidirectional network's arguments for "fw" or "bw", without their prefix."""
    prefix = f"{way}d_"
    return {key.removeprefix(prefix): x for key, x in arguments.items() if key.startswith(prefix)}
