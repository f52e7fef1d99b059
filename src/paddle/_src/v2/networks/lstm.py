"""Networks of LSTMs."""

from paddle._src.v2 import layer
from paddle._src.v2.activation import Base
from paddle._src.v2.attr import Extra, Param
from paddle._src.v2.config_base import Bias, Layer, named
from paddle._src.v2.networks.text import both_ends, one_way, projected

__all__ = ["bidirectional_lstm", "lstmemory_group", "lstmemory_unit", "simple_lstm"]


def simple_lstm(
    input: Layer,
    size: int,
    name: str | None = None,
    reverse: bool = False,
    mat_param_attr: Param | None = None,
    bias_param_attr: Bias = None,
    inner_param_attr: Param | None = None,
    act: Base | None = None,
    gate_act: Base | None = None,
    state_act: Base | None = None,
    mixed_layer_attr: Extra | None = None,
    lstm_cell_attr: Extra | None = None,
) -> Layer:
    """A projection to the gates, and an `lstmemory`.

    Args:
        size: The width of the state. The projection, which has no bias, is four times as wide.
        mat_param_attr, mixed_layer_attr: The attributes of the projection.
        inner_param_attr, bias_param_attr, lstm_cell_attr: Those of the `lstmemory`.

    >>> rows = layer.data("rows", data_type.dense_vector_sequence(12))
    >>> networks.simple_lstm(rows, 5).size
    5
    """
    name = named(name, "lstm")
    gates = projected(
        input, 4 * size, f"lstm_transform_{name}", mat_param_attr, False, mixed_layer_attr
    )
    settings = act, gate_act, state_act, bias_param_attr, inner_param_attr, lstm_cell_attr
    return layer.lstmemory(gates, name, size, reverse, *settings)


def bidirectional_lstm(
    input: Layer,
    size: int,
    name: str | None = None,
    return_seq: bool = False,
    fwd_mat_param_attr: Param | None = None,
    fwd_bias_param_attr: Bias = None,
    fwd_inner_param_attr: Param | None = None,
    fwd_act: Base | None = None,
    fwd_gate_act: Base | None = None,
    fwd_state_act: Base | None = None,
    fwd_mixed_layer_attr: Extra | None = None,
    fwd_lstm_cell_attr: Extra | None = None,
    bwd_mat_param_attr: Param | None = None,
    bwd_bias_param_attr: Bias = None,
    bwd_inner_param_attr: Param | None = None,
    bwd_act: Base | None = None,
    bwd_gate_act: Base | None = None,
    bwd_state_act: Base | None = None,
    bwd_mixed_layer_attr: Extra | None = None,
    bwd_lstm_cell_attr: Extra | None = None,
    last_seq_attr: Extra | None = None,
    first_seq_attr: Extra | None = None,
    concat_attr: Extra | None = None,
    concat_act: Base | None = None,
) -> Layer:
    """A `simple_lstm` in each direction: their final outputs, or with `return_seq` all of them.

    Args:
        size: The width of each direction. The result is twice as wide.
        fwd_*, bwd_*: The arguments of the forward and of the backward `simple_lstm`.
        last_seq_attr, first_seq_attr: The `layer_attr`s of the two final outputs.
        concat_act, concat_attr: The activation and the `layer_attr` of the result.

    >>> rows = layer.data("rows", data_type.dense_vector_sequence(12))
    >>> networks.bidirectional_lstm(rows, 5).size
    10
    """
    name, given = named(name, "bidirectional_lstm"), locals()
    parts = [
        simple_lstm(input, size, f"{name}_{way}", way == "bw", **one_way(given, way))
        for way in ("fw", "bw")
    ]
    parts = parts if return_seq else both_ends(name, parts, last_seq_attr, first_seq_attr)
    return layer.concat(parts, concat_act, name, concat_attr)


def lstmemory_unit(
    input: Layer,
    out_memory: Layer | None = None,
    name: str | None = None,
    size: int | None = None,
    param_attr: Param | None = None,
    act: Base | None = None,
    gate_act: Base | None = None,
    state_act: Base | None = None,
    input_proj_bias_attr: Bias = None,
    input_proj_layer_attr: Extra | None = None,
    lstm_bias_attr: Bias = None,
    lstm_layer_attr: Extra | None = None,
) -> Layer:
    """One step of an LSTM with its two memories, for the step of a `recurrent_group`.

    Args:
        input: The inputs of the candidate and the gates, `4 * size` wide.
        out_memory: A `memory` to use as the last output, in place of the unit's own.
        param_attr: The `Param` of the matrix on the last output, [size, 4 * size].
        input_proj_bias_attr, input_proj_layer_attr: The attributes of the `mixed` that adds that
            product to `input`. It has no bias by default.
        lstm_bias_attr, lstm_layer_attr: Those of the `lstm_step`, whose bias is its peepholes.
    """
    name, size = named(name, "lstm_unit"), size or input.size // 4
    previous = out_memory or layer.memory(name, size)
    cell = layer.memory(f"{name}_state", size)
    gates = layer.mixed(
        4 * size,
        [layer.identity_projection(input), layer.full_matrix_projection(previous, 0, param_attr)],
        f"{name}_input_recurrent",
        bias_attr=input_proj_bias_attr,
        layer_attr=input_proj_layer_attr,
    )
    out = layer.lstm_step(
        gates, cell, size, act, name, gate_act, state_act, lstm_bias_attr, lstm_layer_attr
    )
    layer.get_output(out, "state", f"{name}_state")
    return out


def lstmemory_group(
    input: Layer,
    size: int | None = None,
    name: str | None = None,
    out_memory: Layer | None = None,
    reverse: bool = False,
    param_attr: Param | None = None,
    act: Base | None = None,
    gate_act: Base | None = None,
    state_act: Base | None = None,
    input_proj_bias_attr: Bias = None,
    input_proj_layer_attr: Extra | None = None,
    lstm_bias_attr: Bias = None,
    lstm_layer_attr: Extra | None = None,
) -> Layer:
    """`lstmemory_unit` along each sequence.

    The other arguments are as in `lstmemory_unit`.
    """
    name = named(name, "lstm_group")
    attrs = input_proj_bias_attr, input_proj_layer_attr, lstm_bias_attr, lstm_layer_attr

    def step(row: Layer) -> Layer:
        return lstmemory_unit(
            row, out_memory, name, size, param_attr, act, gate_act, state_act, *attrs
        )

    return layer.recurrent_group(step, input, reverse, f"{name}_recurrent_group")
