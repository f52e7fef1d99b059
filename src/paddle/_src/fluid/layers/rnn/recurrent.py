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
    """A GRU of `size` units. Its input is already projected, by an fc of 3 * size.

    >>> words = fluid.data("words", [None, 8], lod_level=1)
    >>> dynamic_gru(fluid.layers.fc(words, 3 * 16), 16).shape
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
    """The hidden states and cells of an LSTM of size / 4 units, whose input is `size` wide."""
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
