"""Recurrences over whole sequences."""

from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, checked
from paddle._src.fluid.layers.spellings import accepts_2018

__all__ = ["dynamic_gru", "dynamic_lstm"]


@checked(input=WIDE_FLOATS, h_0=WIDE_FLOATS)
def dynamic_gru(
    input: Variable,
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    candidate_activation: str = "tanh",
    h_0: Variable | None = None,
    origin_mode: bool = False,
) -> Variable:
    """A GRU over LoD sequences. Its input is already projected, by an fc of 3 * size.

        u = gate_activation(x_u + h @ W_u + b_u)
        r = gate_activation(x_r + h @ W_r + b_r)
        c = candidate_activation(x_c + (r * h) @ W_c + b_c)
        h = (1 - u) * h + u * c

    Args:
        input: Sequences, [steps, 3 * size]. A row holds x_u, x_r and x_c.
        size: The number of units.
        param_attr: The ParamAttr of the weight, [size, 3 * size]. Its memory holds the matrix [W_u,
            W_r], and then W_c.
        bias_attr: The ParamAttr of the bias, [1, 3 * size].
        is_reverse: Read each sequence from its end. The result stays in the input's order.
        gate_activation, candidate_activation: "sigmoid", "tanh", "relu" or "identity".
        h_0: The first states, [sequences, size]. The default is zeros.
        origin_mode: Use `h = u * h + (1 - u) * c`.

    Returns:
        The state after each step, [steps, size], with the LoD of `input`.

    >>> words = fluid.data("words", [None, 8], lod_level=1)
    >>> layers.dynamic_gru(layers.fc(words, 3 * 16), 16).shape
    (-1, 16)
    """
    layer = LayerHelper("gru", input=input)
    dtype = layer.input_dtype()
    return layer.emit(
        "gru",
        Input=input,
        H0=h_0,
        Weight=layer.create_parameter(param_attr, [size, 3 * size], dtype),
        Bias=layer.create_parameter(bias_attr, [1, 3 * size], dtype, is_bias=True),
        is_reverse=is_reverse,
        gate_activation=gate_activation,
        activation=candidate_activation,
        origin_mode=origin_mode,
    )


@accepts_2018(
    "input size param_attr bias_attr use_peepholes is_reverse gate_activation "
    "cell_activation candidate_activation dtype name"
)
@checked(input=WIDE_FLOATS, h_0=WIDE_FLOATS, c_0=WIDE_FLOATS)
def dynamic_lstm(
    input: Variable,
    size: int,
    h_0: Variable | None = None,
    c_0: Variable | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    dtype: Any = "float32",
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """An LSTM of D = size / 4 units over LoD sequences. Its input is already projected, by an fc.

        g, i, f, o = split(x + h @ W + b, 4)
        i, f = gate_activation(i + p_i * c), gate_activation(f + p_f * c)
        c = f * c + i * candidate_activation(g)
        h = gate_activation(o + p_o * c) * cell_activation(c)

    Args:
        input: Sequences, [steps, 4 * D].
        size: Four times the number of units.
        h_0: The first hidden states, [sequences, D]. The default is zeros.
        c_0: The first cells, given together with `h_0`.
        param_attr: The ParamAttr of W, [D, 4 * D].
        bias_attr: The ParamAttr of b, [1, 4 * D]. With peepholes it is [1, 7 * D]: b, p_i, p_f and
            p_o.
        use_peepholes: Whether the terms with p are there.
        is_reverse: Read each sequence from its end. The results stay in the input's order.
        gate_activation, cell_activation: "sigmoid", "tanh", "relu" or "identity".
        candidate_activation: "sigmoid", "tanh", "relu" or "identity".
        dtype: The parameters' type.
        name: A prefix for the names of the variables that it creates.

    Returns:
        h and c after each step, both [steps, D] with the LoD of `input`. No gradient comes back
        through c.

    >>> words = fluid.data("words", [None, 8], lod_level=1)
    >>> hidden, cell = layers.dynamic_lstm(layers.fc(words, 4 * 16), 4 * 16)
    >>> hidden.shape
    (-1, 16)
    """
    layer = LayerHelper("lstm", name=name)
    units = size // 4
    biases = (7 if use_peepholes else 4) * units
    return layer.emit(
        "lstm",
        Input=input,
        H0=h_0,
        C0=c_0,
        Weight=layer.create_parameter(param_attr, [units, 4 * units], dtype),
        Bias=layer.create_parameter(bias_attr, [1, biases], dtype, is_bias=True),
        use_peepholes=use_peepholes,
        is_reverse=is_reverse,
        gate_activation=gate_activation,
        cell_activation=cell_activation,
        candidate_activation=candidate_activation,
    )
