"""Recurrences that run over whole sequences in one call."""

from collections.abc import Sequence

import torch
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.shapes import require_shape, total
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.math.named_activations import Activation
from refluid.ops.rnn.directions import (
    Settings,
    Tensors,
    gru_directions,
    lstm_directions,
    scan_gru,
    scan_lstm,
)


def _state_shape(
    x: VarSpec, weight: VarSpec, initial: Sequence[VarSpec | None], gates: int
) -> VarSpec:
    size = weight.shape[0]
    require_shape("Weight", weight.shape, (size, gates * size))
    require_shape("Input", x.shape, (-1, gates * size))
    for state in filter(None, initial):
        require_shape("an initial state", state.shape, (-1, size))
    return x.with_shape(x.shape[0], size)


def _gru_shape(x: VarSpec, h0: VarSpec | None, weight: VarSpec) -> VarSpec:
    return _state_shape(x, weight, [h0], gates=3)


def _lstm_shape(
    x: VarSpec, h0: VarSpec | None, c0: VarSpec | None, weight: VarSpec
) -> tuple[VarSpec, VarSpec]:
    require((h0 is None) == (c0 is None), "give both H0 and C0, or neither")
    states = _state_shape(x, weight, [h0, c0], gates=4)
    return states, states


@operator(
    "Input, H0, Weight, Bias -> Hidden",
    infer=_gru_shape,
    lod_from="Input",
    scratch=["BatchGate", "BatchResetHiddenPrev", "BatchHidden"],
)
def gru(
    x: Ragged,
    h0: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    *,
    activation: Activation = "tanh",
    gate_activation: Activation = "sigmoid",
    is_reverse: bool = False,
    origin_mode: bool = False,
) -> Tensor:
    """Gated recurrent units. A row of `x` holds the inputs of the two gates and the candidate."""
    settings = [(is_reverse, gate_activation, activation, origin_mode)]
    return gru_layer(x, [weight], [bias], [h0], [None], [None], settings=settings)


@operator(
    "Input, H0, C0, Weight, Bias -> Hidden, Cell",
    infer=_lstm_shape,
    lod_from="Input",
    scratch=["BatchGate", "BatchCellPreAct"],
)
def lstm(
    x: Ragged,
    h0: Tensor | None,
    c0: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
) -> tuple[Tensor, Tensor]:
    """Long short-term memory. A row of `x` holds the inputs of the candidate and three gates.

    As in the original, no gradient comes back through the output Cell.
    """
    settings = [(is_reverse, use_peepholes, gate_activation, cell_activation, candidate_activation)]
    return lstm_layer(x, [weight], [bias], [h0], [c0], [None], [None], settings=settings)


def row_matrix(x: Ragged) -> Tensor:
    return x.rows if x.rows.ndim == 2 else x.rows.flatten(1)


def layer_shape(x: VarSpec, weights: list[VarSpec]) -> VarSpec:
    return x.with_shape(x.shape[0], total(weight.shape[0] for weight in weights))


@operator(
    "X, Weight, Bias, H0, InputWeight, InputBias -> Hidden",
    infer=layer_shape,
    lod_from="X",
    weights=["Weight", "InputWeight"],
    internal=True,
)
def gru_layer(
    x: Ragged,
    weights: list[Tensor],
    biases: Tensors,
    h0s: Tensors,
    input_weights: Tensors,
    input_biases: Tensors,
    *,
    settings: Settings,
) -> Tensor:
    """GRUs with their input projections, over the same rows. Their states stand side by side."""
    directions = gru_directions([weights, biases, h0s, input_weights, input_biases], settings)
    return torch.cat([scan_gru(row_matrix(x), each, x.sequences) for each in directions], dim=1)


@operator(
    "X, Weight, Bias, H0, C0, InputWeight, InputBias -> Hidden, Cell",
    infer=lambda x, weights: [layer_shape(x, weights)] * 2,
    lod_from="X",
    weights=["Weight", "InputWeight"],
    internal=True,
)
def lstm_layer(
    x: Ragged,
    weights: list[Tensor],
    biases: Tensors,
    h0s: Tensors,
    c0s: Tensors,
    input_weights: Tensors,
    input_biases: Tensors,
    *,
    settings: Settings,
) -> tuple[Tensor, Tensor]:
    """The same for LSTMs."""
    directions = lstm_directions([weights, biases, h0s, c0s, input_weights, input_biases], settings)
    hiddens, cells = zip(*(scan_lstm(row_matrix(x), each, x.sequences) for each in directions))
    return torch.cat(hiddens, dim=1), torch.cat(cells, dim=1).detach()
