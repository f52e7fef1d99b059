"""Recurrent layers, and their single steps for use in a `recurrent_group`."""

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.v2.activation import Base, Sigmoid, Tanh
from paddle._src.v2.attr import Extra, Param
from paddle._src.v2.builder import NetworkBuilder, outer_sequences
from paddle._src.v2.config_base import Bias, Fields, Layer, new_layer, unless_refused

__all__ = ["gru_step", "grumemory", "lstm_step", "lstmemory", "recurrent"]

_UNIT_CODES = ("identity", "sigmoid", "tanh", "relu")


def gated(
    prefix: str,
    name: str | None,
    inputs: list[Layer],
    gates: int,
    size: int | None,
    act: Base | None,
) -> Layer:
    """Start a layer whose first input is already as wide as its gates."""
    layer = new_layer(prefix, name, inputs, size or inputs[0].size // gates, act or Tanh())
    layer.require_size(inputs[0], gates * layer.size)
    layer.activates = True
    return layer


def lstmemory(
    input: Layer,
    name: str | None = None,
    size: int | None = None,
    reverse: bool = False,
    act: Base | None = None,
    gate_act: Base | None = None,
    state_act: Base | None = None,
    bias_attr: Bias = None,
    param_attr: Param | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """An LSTM with peepholes along each sequence, a quarter as wide as its input.

        a, i, f, o = split(input + h @ W + b)
        c = gate_act(f + Pf * c) * c + gate_act(i + Pi * c) * act(a)
        h = gate_act(o + Po * c) * state_act(c)

    Args:
        input: Sequences already projected to the gates, as `networks.simple_lstm` does.
        size: If given, it must be a quarter of the input's.
        reverse: Go from the last row to the first. Outputs stay in the order of the inputs.
        act, gate_act, state_act: Tanh, Sigmoid and Tanh by default. Linear and Relu also do.
        param_attr: The `Param` of W, with `size * 4 * size` values.
        bias_attr: The `Param` of b and the three peepholes P, [1, 7 * size]. False leaves all out.

    >>> rows = layer.data("rows", data_type.dense_vector_sequence(12))
    >>> layer.lstmemory(rows).size
    3
    """
    layer = gated("lstmemory", name, [input], 4, size, act)
    layer.require_sequence(input)
    units = layer.size
    weight = layer.weight(0, [units, units, 4], param_attr, [units, 4 * units])
    bias = layer.bias_weight(unless_refused(bias_attr), [1, 7 * units])
    activations = {
        "candidate_activation": (act or Tanh()).in_recurrence,
        "gate_activation": (gate_act or Sigmoid()).in_recurrence,
        "cell_activation": (state_act or Tanh()).in_recurrence,
    }

    def lower(at: NetworkBuilder) -> Variable:
        hidden, _ = emit(
            "lstm",
            Input=outer_sequences(at.rows(input)),
            Weight=at.weight(weight),
            Bias=at.weight(bias) if bias else layers.zeros([1, 7 * units], "float32"),
            use_peepholes=True,
            is_reverse=bool(reverse),
            **activations,
        )
        return hidden

    return layer.define(lower, layer_attr)


def grumemory(
    input: Layer,
    size: int | None = None,
    name: str | None = None,
    reverse: bool = False,
    act: Base | None = None,
    gate_act: Base | None = None,
    bias_attr: Bias = None,
    param_attr: Param | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """A GRU along each sequence, a third as wide as its input.

        xu, xr, xc = split(input + b)
        u, r = gate_act(xu + h @ Wu), gate_act(xr + h @ Wr)
        h = (1 - u) * h + u * act(xc + (r * h) @ Wc)

    Args:
        input: Sequences already projected to the gates, as `networks.simple_gru` does.
        size: If given, it must be a third of the input's.
        reverse: Go from the last row to the first. Outputs stay in the order of the inputs.
        act, gate_act: Tanh and Sigmoid by default. Linear and Relu also do.
        param_attr: The `Param` of the three matrices, [size, 3 * size].

    >>> rows = layer.data("rows", data_type.dense_vector_sequence(12))
    >>> layer.grumemory(rows).size
    4
    """
    layer = gated("gru", name, [input], 3, size, act)
    return define_gru(layer, reverse, gate_act, bias_attr, param_attr, layer_attr)


def define_gru(
    layer: Layer,
    reverse: bool,
    gate_act: Base | None,
    bias_attr: Bias,
    param_attr: Param | None,
    extra: Extra | None = None,
) -> Layer:
    """Finish a layer as a GRU over its first input, which starts from its second if it has one."""
    input, *boot = layer.parents
    layer.require_sequence(input)
    weight = layer.weight(0, [layer.size, 3 * layer.size], param_attr)
    bias = layer.bias_weight(unless_refused(bias_attr), [1, 3 * layer.size])
    candidate, gate = (
        (layer.activation or Tanh()).in_recurrence,
        (gate_act or Sigmoid()).in_recurrence,
    )
    return layer.define(
        lambda at: emit(
            "gru",
            Input=outer_sequences(at.rows(input)),
            H0=at.rows(boot[0]) if boot else None,
            Weight=at.weight(weight),
            Bias=bias and at.weight(bias),
            is_reverse=bool(reverse),
            activation=candidate,
            gate_activation=gate,
        ),
        extra,
    )


def recurrent(
    input: Layer,
    act: Base | None = None,
    bias_attr: Bias = None,
    param_attr: Param | None = None,
    name: str | None = None,
    reverse: bool = False,
    layer_attr: Extra | None = None,
) -> Layer:
    """`h = act(input + h @ W + b)` along each sequence, from zeros, with Tanh by default.

    Args:
        reverse: Go from the last row to the first. Outputs stay in the order of the inputs.
    """
    activate = act or Tanh()
    layer = new_layer("recurrent_layer", name, input, act=activate)
    layer.require_sequence(input)
    layer.activates = True
    weight = layer.weight(0, [layer.size, layer.size], param_attr)
    bias = layer.bias_weight(unless_refused(bias_attr), [1, layer.size], [layer.size])

    def lower(at: NetworkBuilder) -> Variable:
        x = outer_sequences(at.rows(input))
        x = x + at.weight(bias) if bias else x
        x, matrix = layers.sequence_reverse(x) if reverse else x, at.weight(weight)
        loop = layers.DynamicRNN()
        with loop.block():
            row, previous = loop.step_input(x), loop.memory(shape=[layer.size])
            hidden = activate(row + layers.mul(previous, matrix))
            loop.update_memory(previous, hidden)
            loop.output(hidden)
        return layers.sequence_reverse(loop()) if reverse else loop()

    return layer.define(lower, layer_attr)


def lstm_step(
    input: Layer,
    state: Layer,
    size: int | None = None,
    act: Base | None = None,
    name: str | None = None,
    gate_act: Base | None = None,
    state_act: Base | None = None,
    bias_attr: Bias = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """One step from the gates' inputs and the last cell. The "bias" is the three peepholes.

    `get_output(layer, "state")` is the new cell.

    Args:
        input: The sums for the candidate and the gates, `4 * size` wide, with `h @ W` already
            added.
        state: The last cell, usually a `memory`.
        act, gate_act, state_act: As in `lstmemory`.
    """
    layer = gated("lstm_step", name, [input, state], 4, size, act)
    layer.require_size(state, layer.size)
    layer.outputs.append("state")
    peepholes = layer.bias_weight(unless_refused(bias_attr), [1, 3 * layer.size])
    candidate_of, gate, squash = act or Tanh(), gate_act or Sigmoid(), state_act or Tanh()

    def lower(at: NetworkBuilder) -> Fields:
        candidate, *gates = layers.split(at.rows(input), 4, dim=1)
        views = layers.split(at.weight(peepholes), 3, dim=1) if peepholes else None

        def opened(index: int, cell: Variable) -> Variable:
            return gate(gates[index] + cell * views[index] if views else gates[index])

        old = at.rows(state)
        new = candidate_of(candidate) * opened(0, old) + old * opened(1, old)
        return {"value": squash(new) * opened(2, new), "state": new}

    return layer.define(lower, layer_attr)


def gru_step(
    input: Layer,
    output_mem: Layer,
    size: int | None = None,
    act: Base | None = None,
    name: str | None = None,
    gate_act: Base | None = None,
    bias_attr: Bias = None,
    param_attr: Param | None = None,
    layer_attr: Extra | None = None,
) -> Layer:
    """One step of `grumemory`, for the step of a `recurrent_group`.

    Args:
        input: The inputs of the gates, `3 * size` wide.
        output_mem: The last output, usually a `memory` of this layer.
        act, gate_act: Tanh and Sigmoid by default.
    """
    layer = gated("gru_step", name, [input, output_mem], 3, size, act)
    layer.require_size(output_mem, layer.size)
    weight = layer.weight(0, [layer.size, 3 * layer.size], param_attr)
    bias = layer.bias_weight(unless_refused(bias_attr), [1, 3 * layer.size])
    candidate = _UNIT_CODES.index((act or Tanh()).in_recurrence)
    gate = _UNIT_CODES.index((gate_act or Sigmoid()).in_recurrence)
    return layer.define(
        lambda at: emit(
            "gru_unit",
            Input=at.rows(input),
            HiddenPrev=at.rows(output_mem),
            Weight=at.weight(weight),
            Bias=bias and at.weight(bias),
            activation=candidate,
            gate_activation=gate,
        )[-1],
        layer_attr,
    )
