"""Single steps of a GRU and of an LSTM, and the LSTM with a projection."""

import warnings
from functools import partial
from numbers import Integral
from typing import Any

from paddle._src.fluid.framework import Parameter, Variable
from paddle._src.fluid.framework.error_context import call_site_level
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.param_attr import ParamAttr
from paddle._src.fluid.framework.spellings import Function
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, checked
from paddle._src.fluid.layers.nn.linear import fc
from paddle._src.fluid.layers.spellings import accepts_2018
from paddle._src.fluid.layers.tensor.joining import concat
from refluid.core.shapes import sizes_fit
from refluid.errors import Unsupported

__all__ = ["dynamic_lstmp", "gru_unit", "lstm_unit"]


def _sharing(keyword: str, layer: Function, given: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(given, Parameter):
        raise Unsupported("gru_unit: weight and bias must be parameters")
    rate = given.optimize_attr["learning_rate"]
    attr = ParamAttr(given.name, None, rate, given.regularizer, given.trainable)
    return layer(*args, **kwargs | {keyword: attr})


@accepts_2018(
    handled={"weight": partial(_sharing, "param_attr"), "bias": partial(_sharing, "bias_attr")}
)
@checked(input=WIDE_FLOATS, hidden=WIDE_FLOATS, size=(Integral,))
def gru_unit(
    input: Variable,
    hidden: Variable,
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    origin_mode: bool = False,
) -> tuple[Variable, Variable, Variable]:
    """One step of a GRU, by the formula of `dynamic_gru`.

    Args:
        input: The projected input, [N, 3 * D].
        hidden: The state before the step, [N, D].
        size: 3 * D.
        param_attr: The ParamAttr of the weight, [D, 3 * D].
        bias_attr: The ParamAttr of the bias, [1, 3 * D].
        activation: Always tanh, as in 1.8.5, whose saved weights depend on it. Another gives a
            warning.
        gate_activation: Always sigmoid, likewise.
        origin_mode: Use `h = u * h + (1 - u) * c`.

    Returns:
        The new state, the old one after the reset gate, and u, r and c side by side.

    >>> x, h = fluid.data("x", [None, 12]), fluid.data("h", [None, 4])
    >>> [each.shape for each in layers.gru_unit(x, h, 12)]
    [(-1, 4), (-1, 4), (-1, 12)]
    """
    if not isinstance(size, int):
        raise TypeError(f"gru_unit: size is an integer, not {type(size).__name__}")
    if (activation, gate_activation) != ("tanh", "sigmoid"):
        warnings.warn(
            f"gru_unit uses tanh and sigmoid, as Fluid 1.8.5 does, not activation={activation!r} "
            f"and gate_activation={gate_activation!r}",
            stacklevel=call_site_level(),
        )
    layer = LayerHelper("gru_unit", input=input)
    dtype, size = layer.input_dtype(), size // 3
    gates, remembered, new = layer.emit(
        "gru_unit",
        Input=input,
        HiddenPrev=hidden,
        Weight=layer.create_parameter(param_attr, [size, 3 * size], dtype),
        Bias=layer.create_parameter(bias_attr, [1, 3 * size], dtype, is_bias=True),
        origin_mode=origin_mode,
    )
    return new, remembered, gates


@accepts_2018()
@checked(x_t=WIDE_FLOATS, hidden_t_prev=WIDE_FLOATS, cell_t_prev=WIDE_FLOATS)
def lstm_unit(
    x_t: Variable,
    hidden_t_prev: Variable,
    cell_t_prev: Variable,
    forget_bias: float = 0.0,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """One step of an LSTM, with its own fully connected layer: the new hidden state and cell.

        i, f, o, g = split([x_t, hidden_t_prev] @ W + b, 4)
        cell = sigmoid(f + forget_bias) * cell_t_prev + sigmoid(i) * tanh(g)
        hidden = sigmoid(o) * tanh(cell)

    Args:
        x_t: [batch, width].
        hidden_t_prev, cell_t_prev: [batch, D].
        param_attr, bias_attr: The ParamAttrs of W, [width + D, 4 * D], and of b.

    >>> state = fluid.data("state", [None, 16])
    >>> hidden, cell = layers.lstm_unit(fluid.data("x", [None, 8]), state, state)
    >>> hidden.shape
    (-1, 16)
    """
    layer = LayerHelper("lstm_unit", input=[x_t, hidden_t_prev, cell_t_prev], name=name)
    shapes = [each.shape for each in layer.multiple_input()]
    if any(len(shape) != 2 or not sizes_fit(shape[0], shapes[0][0]) for shape in shapes):
        raise ValueError(f"lstm_unit needs three matrices with the same rows, not {shapes}")
    if shapes[1][1] != shapes[2][1]:
        raise ValueError(f"lstm_unit: the hidden state is {shapes[1]} but the cell is {shapes[2]}")
    joined = concat([x_t, hidden_t_prev], axis=1)
    gates = fc(joined, 4 * shapes[2][1], param_attr=param_attr, bias_attr=bias_attr)
    cell, hidden = layer.emit("lstm_unit", X=gates, C_prev=cell_t_prev, forget_bias=forget_bias)
    return hidden, cell


@checked(input=WIDE_FLOATS, h_0=WIDE_FLOATS, c_0=WIDE_FLOATS)
def dynamic_lstmp(
    input: Variable,
    size: int,
    proj_size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    proj_activation: str = "tanh",
    dtype: Any = "float32",
    name: str | None = None,
    h_0: Variable | None = None,
    c_0: Variable | None = None,
    cell_clip: float | None = None,
    proj_clip: float | None = None,
) -> tuple[Variable, Variable]:
    """An LSTM over each sequence, with its hidden state projected to `proj_size` columns.

    Returns the projection and the cell at each row. `size` is the width of `input`, four times
    that of the cell. As in 1.8.5, a `proj_activation` other than identity means `cell_activation`.

    Args:
        param_attr: The ParamAttr of both matrices, [proj_size, size] and [size / 4, proj_size].
        h_0, c_0: The first projections and cells, a row for each sequence. The default is zeros.
        cell_clip, proj_clip: Bounds on the magnitude of the cell's values and of the projection's.

    The other arguments are as in `dynamic_lstm`.

    >>> gates = fluid.data("gates", [None, 4 * 16], lod_level=1)
    >>> [each.shape for each in layers.dynamic_lstmp(gates, 4 * 16, 5)]
    [(-1, 5), (-1, 16)]
    """
    if bias_attr is False:
        raise ValueError("dynamic_lstmp always has a bias: bias_attr cannot be False")
    if min(cell_clip or 0, proj_clip or 0) < 0:
        raise ValueError("dynamic_lstmp: cell_clip and proj_clip cannot be negative")
    if proj_activation not in ("identity", cell_activation):
        warnings.warn(
            f"dynamic_lstmp applies cell_activation={cell_activation!r} to the projection, "
            f"as Fluid 1.8.5 does, not proj_activation={proj_activation!r}",
            stacklevel=call_site_level(),
        )
    layer, size = LayerHelper("lstmp", name=name), size // 4
    projection, cell = (layer.create_variable_for_type_inference(dtype) for _ in range(2))
    layer.create_variable_for_type_inference(dtype)  # The original skips a name here.
    bias_shape = [1, (7 if use_peepholes else 4) * size]
    return layer.emit(
        "lstmp",
        Input=input,
        Weight=layer.create_parameter(param_attr, [proj_size, 4 * size], dtype),
        ProjWeight=layer.create_parameter(param_attr, [size, proj_size], dtype),
        Bias=layer.create_parameter(bias_attr, bias_shape, dtype, is_bias=True),
        H0=h_0,
        C0=c_0,
        Projection=projection,
        Cell=cell,
        use_peepholes=use_peepholes,
        is_reverse=is_reverse,
        cell_clip=cell_clip,
        proj_clip=proj_clip,
        gate_activation=gate_activation,
        cell_activation=cell_activation,
        candidate_activation=candidate_activation,
        proj_activation=proj_activation,
    )
