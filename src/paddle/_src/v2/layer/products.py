"""Layers that multiply rows by weights, by gates or by each other, beyond what `fc` does."""

from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable, as_list
from paddle._src.fluid.framework.emit import emit
from paddle._src.v2.activation import Base, Linear, Sigmoid, Tanh
from paddle._src.v2.attr import Extra, Param
from paddle._src.v2.builder import NetworkBuilder, outer_sequences, total
from paddle._src.v2.config_base import Bias, Layer, named, new_layer, unless_refused, whole
from paddle._src.v2.data_type import DataType
from paddle._src.v2.layer.basic import fc, one_for_each
from paddle._src.v2.layer.projections import (
    dotmul_operator,
    full_matrix_projection,
    identity_projection,
    mixed,
)

__all__ = [
    "conv_shift",
    "gated_unit",
    "gru_step_naive",
    "prelu",
    "row_conv",
    "selective_fc",
    "tensor",
]


def tensor(
    a: Layer,
    b: Layer,
    size: int,
    act: Base | None = None,
    name: str | None = None,
    param_attr: Param | None = None,
    bias_attr: Bias = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """`a @ W[i] @ b` in column i, plus a bias.

    The result has `size` columns, and W is [size, a.size, b.size].
    """
    layer = new_layer("tensor_layer", name, [a, b], size, act or Linear())
    weight = layer.weight(0, [a.size, b.size, layer.size], param_attr, [layer.size, a.size, b.size])
    return layer.define(
        lambda at: emit(
            "bilinear_tensor_product", X=at.rows(a), Y=at.rows(b), Weight=at.weight(weight)
        ),
        layer_attr,
        unless_refused(bias_attr),
    )


def conv_shift(
    a: Layer, b: Layer, name: str | None = None, layer_attr: Extra | None = None
) -> Layer:
    """Slide each row of `b`, whose size is odd, centred round the same row of `a`."""
    layer = new_layer("conv_shift_layer", name, [a, b])
    layer.require(b.size % 2, f"the size of {b.name!r} must be odd, not {b.size}")
    return layer.define(lambda at: emit("conv_shift", X=at.rows(a), Y=at.rows(b)), layer_attr)


def row_conv(
    input: Layer,
    context_len: int,
    act: Base | None = None,
    name: str | None = None,
    param_attr: Param | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """A learned sum, column by column, of `context_len` rows of a sequence from each row on."""
    layer = new_layer("row_conv_layer", name, input, act=act or Linear())
    layer.require_sequence(input)
    weight = layer.weight(0, [whole(context_len, "context_len"), input.size], param_attr)
    return layer.define(
        lambda at: emit("row_conv", X=outer_sequences(at.rows(input)), Filter=at.weight(weight)),
        layer_attr,
    )


def prelu(
    input: Layer,
    name: str | None = None,
    partial_sum: int = 1,
    channel_shared: bool | None = None,
    num_channels: int | None = None,
    param_attr: Param | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """Multiply negative values by a learned slope, one for each run of `partial_sum` columns.

    `channel_shared` overrides that: True gives one slope in all, and False one for each channel.
    """
    layer = new_layer("prelu_layer", name, input)
    layer.num_filters, layer.frame = num_channels or input.num_filters, input.frame
    if channel_shared is not None:
        layer.require(input.height, "channel_shared needs an input with a height and a width")
        partial_sum = input.size if channel_shared else input.height * input.width
    count, rest = divmod(input.size, whole(partial_sum, "partial_sum"))
    layer.require(not rest, f"partial_sum, {partial_sum}, does not divide {input.size}")
    attr = param_attr or Param(initial_mean=0.25, initial_std=0.0)
    slopes = layer.weight(0, [1, count], attr, [count])

    def lower(at: NetworkBuilder) -> Variable:
        runs = at.image(input, (count, input.size // count, 1), spatial=False)
        return emit("prelu", X=runs, Alpha=at.weight(slopes), mode="channel")

    return layer.define(lower, layer_attr)


def selective_fc(
    input: Any,
    size: int,
    select: Layer | None = None,
    act: Base | None = None,
    name: str | None = None,
    pass_generation: bool = False,
    has_selected_colums: bool = True,
    mul_ratio: float = 0.02,
    param_attr: Any = None,
    bias_attr: Bias = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """The columns of an `fc` that the sparse rows of `select` list, each row as many.

    The activation sees only those. With `pass_generation`, a test leaves them at their places
    among zeros. The matrices are stored transposed. `mul_ratio` only chose a kernel.

    Args:
        has_selected_colums: False ignores `select`, and gives all `size` columns.
        act: Tanh by default.
    """
    inputs, select = as_list(input), select if has_selected_colums else None
    layer = new_layer("selective_fc_layer", name, [*inputs, *as_list(select)], size, act or Tanh())
    if select:
        layer.require_size(select, layer.size)
        is_sparse = select.kind in (DataType.SparseNonValue, DataType.SparseValue)
        layer.require(is_sparse, "select must hold sparse vectors")
    attrs = one_for_each(layer, param_attr, len(inputs))
    weights = [layer.weight(i, [layer.size, x.size], attrs[i]) for i, x in enumerate(inputs)]
    bias = layer.bias_weight(unless_refused(bias_attr), [1, layer.size], [layer.size])
    activation, layer.activates = act or Tanh(), True

    def lower(at: NetworkBuilder) -> Variable:
        matrices = (layers.transpose(at.weight(weight), [1, 0]) for weight in weights)
        scores = total(at.times(x, matrix) for x, matrix in zip(inputs, matrices))
        scores = scores + at.weight(bias) if bias else scores
        if not select:
            return activation(scores)
        columns = at.fields[select]["columns"]
        if at.training or not pass_generation:
            return activation(emit("v2_select_columns", X=scores, Columns=columns))
        listed = emit("v2_densify", Columns=columns, width=layer.size)
        filler = -1e30 if activation.name == "softmax" else 1.0  # No activation fails at 1.
        return activation(scores * listed + (1 - listed) * filler) * listed

    return layer.define(lower, layer_attr)


def gated_unit(
    input: Layer,
    size: int,
    act: Base | None = None,
    name: str | None = None,
    gate_attr: Extra | None = None,
    gate_param_attr: Param | None = None,
    gate_bias_attr: Bias = True,
    inproj_attr: Extra | None = None,
    inproj_param_attr: Param | None = None,
    inproj_bias_attr: Bias = True,
    layer_attr: Extra | None = None,
) -> Layer:
    """One `fc` of the input, linear by default, times the sigmoid of another.

    Args:
        size: The width of both.
        inproj_param_attr, inproj_bias_attr, inproj_attr: The first's weights, bias and
            `layer_attr`.
        gate_param_attr, gate_bias_attr, gate_attr: The same for the gate.
    """
    name = named(name, "gated_unit_layer")
    settings = inproj_param_attr, inproj_bias_attr, inproj_attr
    value = fc(input, size, act or Linear(), f"{name}_input_proj", *settings)
    gate = fc(input, size, Sigmoid(), f"{name}_gate", gate_param_attr, gate_bias_attr, gate_attr)
    return mixed(0, dotmul_operator(value, gate), f"{name}_gated_act", layer_attr=layer_attr)


def gru_step_naive(
    input: Layer,
    output_mem: Layer,
    size: int | None = None,
    name: str | None = None,
    act: Base | None = None,
    gate_act: Base | None = None,
    bias_attr: Bias = None,
    param_attr: Param | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """`gru_step` made of `mixed` layers, so each gate has its own parameters and `layer_attr`.

    The arguments are as in `gru_step`.
    """
    name, width = (
        named(name, "gru_step_naive"),
        whole(size or input.size / 3, "a third of the input"),
    )
    input.require_size(input, 3 * width)
    if isinstance(bias_attr, Param) and bias_attr.name:
        raise ValueError(f"{name}: bias_attr cannot have a name, because it serves three biases")

    def gate(index: int, title: str, state: Layer, act: Base) -> Layer:
        given = identity_projection(input, index * width, width)
        terms = [given, full_matrix_projection(state, width, param_attr)]
        return mixed(width, terms, f"{name}_{title}", act, unless_refused(bias_attr), layer_attr)

    update = gate(0, "update", output_mem, gate_act or Sigmoid())
    reset = gate(1, "reset", output_mem, gate_act or Sigmoid())
    kept = mixed(width, dotmul_operator(output_mem, reset), f"{name}_reset_output")
    candidate = gate(2, "output_candidate", kept, act or Tanh())
    change = [dotmul_operator(output_mem, update, -1.0), dotmul_operator(candidate, update)]
    return mixed(width, [identity_projection(output_mem), *change], name)
