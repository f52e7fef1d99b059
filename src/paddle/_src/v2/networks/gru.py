"""Networks of GRUs."""

from paddle._src.fluid.framework import as_list
from paddle._src.v2 import layer
from paddle._src.v2.activation import Base
from paddle._src.v2.attr import Extra, Param
from paddle._src.v2.config_base import Bias, Layer, named
from paddle._src.v2.layer.recurrences import define_gru, gated
from paddle._src.v2.networks.text import both_ends, one_way, projected

__all__ = ["bidirectional_gru", "gru_group", "gru_unit", "simple_gru", "simple_gru2"]


def gru_unit(
    input: Layer,
    memory_boot: Layer | None = None,
    size: int | None = None,
    name: str | None = None,
    gru_bias_attr: Bias = None,
    gru_param_attr: Param | None = None,
    act: Base | None = None,
    gate_act: Base | None = None,
    gru_layer_attr: Extra | None = None,
    naive: bool = False,
) -> Layer:
    """One step of a GRU with its memory, for the step of a `recurrent_group`.

    Args:
        input: The inputs of the gates, `3 * size` wide.
        memory_boot: A layer with the first state of each sample. By default it is zeros.
        gru_param_attr, gru_bias_attr, gru_layer_attr: The attributes of the `gru_step`.
        naive: Use `gru_step_naive`, in which each gate has its own parameters.
    """
    name, size = named(name, "gru_unit"), size or input.size // 3
    previous = layer.memory(name, size, boot_layer=memory_boot)
    attrs = gru_bias_attr, gru_param_attr, gru_layer_attr
    if naive:
        return layer.gru_step_naive(input, previous, size, name, act, gate_act, *attrs)
    return layer.gru_step(input, previous, size, act, name, gate_act, *attrs)


def gru_group(
    input: Layer,
    memory_boot: Layer | None = None,
    size: int | None = None,
    name: str | None = None,
    reverse: bool = False,
    gru_bias_attr: Bias = None,
    gru_param_attr: Param | None = None,
    act: Base | None = None,
    gate_act: Base | None = None,
    gru_layer_attr: Extra | None = None,
    naive: bool = False,
) -> Layer:
    """`gru_unit` along each sequence.

    The other arguments are as in `gru_unit`.
    """
    name = named(name, "gru_group")
    group = f"{name}_recurrent_group"
    if input.level == 1 and not (gru_layer_attr or naive):
        # With nothing between the steps, one kernel call does the work of the loop.
        whole = gated("gru", name, [input, *as_list(memory_boot)], 3, size, act)
        whole.full_name = f"{name}@{group}"
        return define_gru(whole, reverse, gate_act, gru_bias_attr, gru_param_attr)
    settings = gru_bias_attr, gru_param_attr, act, gate_act, gru_layer_attr, naive
    return layer.recurrent_group(
        lambda row: gru_unit(row, memory_boot, size, name, *settings), input, reverse, group
    )


def simple_gru(
    input: Layer,
    size: int,
    name: str | None = None,
    reverse: bool = False,
    mixed_param_attr: Param | None = None,
    mixed_bias_param_attr: Bias = None,
    mixed_layer_attr: Extra | None = None,
    gru_bias_attr: Bias = None,
    gru_param_attr: Param | None = None,
    act: Base | None = None,
    gate_act: Base | None = None,
    gru_layer_attr: Extra | None = None,
    naive: bool = False,
) -> Layer:
    """A projection to the gates, and a `gru_group`.

    Args:
        size: The width of the state. The projection is three times as wide.
        mixed_param_attr, mixed_bias_param_attr, mixed_layer_attr: The attributes of the projection,
            which has no bias by default.

    The other arguments are as in `gru_unit`.

    >>> rows = layer.data("rows", data_type.dense_vector_sequence(12))
    >>> networks.simple_gru(rows, 5).size
    5
    """
    name = named(name, "simple_gru")
    attrs = mixed_param_attr, mixed_bias_param_attr, mixed_layer_attr
    gates = projected(input, 3 * size, f"{name}_transform", *attrs)
    settings = gru_bias_attr, gru_param_attr, act, gate_act, gru_layer_attr, naive
    return gru_group(gates, None, size, name, reverse, *settings)


def simple_gru2(
    input: Layer,
    size: int,
    name: str | None = None,
    reverse: bool = False,
    mixed_param_attr: Param | None = None,
    mixed_bias_attr: Bias = None,
    gru_param_attr: Param | None = None,
    gru_bias_attr: Bias = None,
    act: Base | None = None,
    gate_act: Base | None = None,
    mixed_layer_attr: Extra | None = None,
    gru_cell_attr: Extra | None = None,
) -> Layer:
    """A projection to the gates, and a `grumemory`.

    Args:
        size: The width of the state. The projection is three times as wide.
        mixed_param_attr, mixed_bias_attr, mixed_layer_attr: The attributes of the projection, which
            has no bias by default.
        gru_param_attr, gru_bias_attr, gru_cell_attr: Those of the `grumemory`.
    """
    name = named(name, "simple_gru2")
    attrs = mixed_param_attr, mixed_bias_attr, mixed_layer_attr
    gates = projected(input, 3 * size, f"{name}_transform", *attrs)
    settings = act, gate_act, gru_bias_attr, gru_param_attr, gru_cell_attr
    return layer.grumemory(gates, size, name, reverse, *settings)


def bidirectional_gru(
    input: Layer,
    size: int,
    name: str | None = None,
    return_seq: bool = False,
    fwd_mixed_param_attr: Param | None = None,
    fwd_mixed_bias_attr: Bias = None,
    fwd_gru_param_attr: Param | None = None,
    fwd_gru_bias_attr: Bias = None,
    fwd_act: Base | None = None,
    fwd_gate_act: Base | None = None,
    fwd_mixed_layer_attr: Extra | None = None,
    fwd_gru_cell_attr: Extra | None = None,
    bwd_mixed_param_attr: Param | None = None,
    bwd_mixed_bias_attr: Bias = None,
    bwd_gru_param_attr: Param | None = None,
    bwd_gru_bias_attr: Bias = None,
    bwd_act: Base | None = None,
    bwd_gate_act: Base | None = None,
    bwd_mixed_layer_attr: Extra | None = None,
    bwd_gru_cell_attr: Extra | None = None,
    last_seq_attr: Extra | None = None,
    first_seq_attr: Extra | None = None,
    concat_attr: Extra | None = None,
    concat_act: Base | None = None,
) -> Layer:
    """A `simple_gru2` in each direction: their final outputs, or with `return_seq` all of them.

    Args:
        size: The width of each direction. The result is twice as wide.
        fwd_*, bwd_*: The arguments of the forward and of the backward `simple_gru2`.
        last_seq_attr, first_seq_attr: The `layer_attr`s of the two final outputs.
        concat_act, concat_attr: The activation and the `layer_attr` of the result.

    >>> rows = layer.data("rows", data_type.dense_vector_sequence(12))
    >>> networks.bidirectional_gru(rows, 5).size
    10
    """
    name, given = named(name, "bidirectional_gru"), locals()
    parts = [
        simple_gru2(input, size, f"{name}_{way}", way == "bw", **one_way(given, way))
        for way in ("fw", "bw")
    ]
    parts = parts if return_seq else both_ends(name, parts, last_seq_attr, first_seq_attr)
    return layer.concat(parts, concat_act, name, concat_attr)
