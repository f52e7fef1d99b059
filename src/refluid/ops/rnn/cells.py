"""Single steps of a GRU and of an LSTM, and the LSTM with a projection."""

from typing import Any, Literal

import torch
from torch import Tensor

from refluid.core.checks import check_shape, matrix_shape
from refluid.core.dtypes import floats
from refluid.core.interpreter import bind
from refluid.core.primitive import operator
from refluid.core.shapes import axis_size, product, require_shape
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.math.linear import linear
from refluid.ops.math.named_activations import ACTIVATIONS, Activation, activation_named
from refluid.ops.rnn.directions import Direction, check_lstm, clipped, scan_lstm, split_gru_weight
from refluid.ops.tensor.joining import concat
from refluid.ops.tensor.reshaping import flatten, reshape_like

ActivationCode = Literal[0, 1, 2, 3]
_BY_CODE = [ACTIVATIONS[name] for name in ("identity", "sigmoid", "tanh", "relu")]


def _matrices_shape(weight: VarSpec) -> tuple[VarSpec, VarSpec]:
    size = axis_size(weight, 0)
    return weight.with_shape(size, product([2, size])), weight.with_shape(size, size)


@operator("Weight -> Gates, Candidate", infer=_matrices_shape, weights=["Weight"], internal=True)
def gru_matrices(weight: Tensor) -> tuple[Tensor, Tensor]:
    return split_gru_weight(weight)


@gru_matrices.vjp
def _gru_matrices_vjp(grad: Any, weight: Any) -> Any:
    return bind(
        reshape_like, bind(concat, [bind(flatten, each, axis=0) for each in grad], axis=1), weight
    )


def _gru_unit_shape(
    x: VarSpec, hidden: VarSpec, weight: VarSpec, bias: VarSpec | None
) -> tuple[VarSpec, VarSpec, VarSpec]:
    size = weight.shape[0]
    width = product([3, size])
    require_shape("Weight", weight.shape, (size, width))
    require_shape("Input", floats(x).shape, (-1, width))
    require_shape("HiddenPrev", floats(hidden).shape, (-1, size))
    if bias:
        require_shape("Bias", bias.shape, (1, width))
    state = x.with_shape(x.shape[0], size)
    return x.with_shape(x.shape[0], width), state, state


@operator(
    "Input, HiddenPrev, Weight, Bias -> Gate, ResetHiddenPrev, Hidden",
    infer=_gru_unit_shape,
    weights=["Weight"],
)
def gru_unit(
    x: Tensor,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    activation: ActivationCode = 2,
    gate_activation: ActivationCode = 1,
    origin_mode: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """One step of a GRU. A row of Input holds the update, reset and candidate inputs.

    Only Hidden passes a gradient.
    """
    size = x.shape[1] // 3
    check_shape("HiddenPrev", hidden, x.shape[0], size)
    gate_weight, candidate_weight = gru_matrices(weight)
    gates, candidate = (x if bias is None else x + bias).split_with_sizes((2 * size, size), 1)
    gates = _BY_CODE[gate_activation](gates + linear(hidden, gate_weight, None))
    update, reset = gates.chunk(2, 1)
    remembered = reset * hidden
    candidate = _BY_CODE[activation](candidate + linear(remembered, candidate_weight, None))
    new = candidate.lerp(hidden, update) if origin_mode else hidden.lerp(candidate, update)
    return torch.cat([gates, candidate], 1).detach(), remembered.detach(), new


def _lstm_unit_shape(x: VarSpec, cell: VarSpec) -> tuple[VarSpec, VarSpec]:
    require(floats(cell).rank == 2, "C_prev must be a matrix")
    require_shape("X", x.shape, (-1, product([4, cell.shape[1]])))
    return cell, cell


@operator("X, C_prev -> C, H", infer=_lstm_unit_shape)
def lstm_unit(x: Tensor, cell: Tensor, *, forget_bias: float = 0.0) -> tuple[Tensor, Tensor]:
    """One LSTM step. A row of X holds the input, forget and output gates and the candidate."""
    check_shape("X", x, cell.shape[0], 4 * cell.shape[1])
    write, keep, show, candidate = x.chunk(4, 1)
    if forget_bias:
        keep = keep + forget_bias
    cell = (keep.sigmoid() * cell).addcmul(write.sigmoid(), candidate.tanh())
    return cell, show.sigmoid() * cell.tanh()


def _lstmp_shape(
    x: VarSpec,
    weight: VarSpec,
    projection: VarSpec,
    _: VarSpec,
    h0: VarSpec | None,
    c0: VarSpec | None,
) -> tuple[VarSpec, VarSpec]:
    size, projected = projection.shape
    for slot, state, width in ("H0", h0, projected), ("C0", c0, size):
        if state:
            require_shape(slot, floats(state).shape, (-1, width))
    require_shape("Input", floats(x).shape, (-1, product([4, size])))
    require_shape("Weight", weight.shape, (projected, product([4, size])))
    return x.with_shape(x.shape[0], projected), x.with_shape(x.shape[0], size)


def check_lstmp(
    x: Ragged,
    weight: Tensor,
    projection: Tensor,
    bias: Tensor,
    h0: Tensor | None,
    c0: Tensor | None,
    *,
    peepholes: bool,
) -> tuple[int, int]:
    """The sizes of the cell and of its projection."""
    size, width = matrix_shape("the projection", projection)
    check_shape("the weight", weight, width, 4 * size)
    direction = Direction(weight, bias, h0, c0, None, None, False, peepholes, ())
    check_lstm(x.rows, direction, x.sequences, size)
    return size, width


@operator(
    "Input, Weight, ProjWeight, Bias, H0, C0 -> Projection, Cell",
    infer=_lstmp_shape,
    lod_from="Input",
    scratch=["BatchHidden", "BatchGate", "BatchCellPreAct"],
    weights=["Weight", "ProjWeight"],
)
def lstmp(
    x: Ragged,
    weight: Tensor,
    projection: Tensor,
    bias: Tensor,
    h0: Tensor | None,
    c0: Tensor | None,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
    proj_activation: Activation = "tanh",
) -> tuple[Tensor, Tensor]:
    """An LSTM over each sequence whose hidden state is projected to a smaller one.

    Any `proj_activation` but identity stands for `cell_activation`: 1.8.5 trained models that way.
    Cell passes no gradient.
    """
    size = check_lstmp(x, weight, projection, bias, h0, c0, peepholes=use_peepholes)[0]
    activate = activation_named("identity" if proj_activation == "identity" else cell_activation)

    def project(hidden: Tensor) -> Tensor:
        return clipped(activate(hidden @ projection), proj_clip)

    activations = gate_activation, cell_activation, candidate_activation
    direction = Direction(weight, bias, h0, c0, None, None, is_reverse, use_peepholes, activations)
    projected, cell = scan_lstm(x.rows, direction, x.sequences, size, project, cell_clip)
    return projected, cell.detach()
