"""Recurrences joined to what makes their inputs."""

import torch
from torch import Tensor

from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.core.transfers import level_array
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.math.named_activations import Activation, gate_named
from refluid.ops.rnn.recurrent import gru_layer, lstm_layer
from refluid.ops.rnn.scan import scan
from refluid.ops.sequence.rows import padded


def _states_shape(
    x: VarSpec, input_weight: VarSpec, weight: VarSpec, gates: int, *initial: VarSpec | None
) -> VarSpec:
    size = weight.shape[0]
    require_shape("X", floats(x).shape, (-1, -1))
    require_shape("WeightX", input_weight.shape, (x.shape[1], gates * size))
    require_shape("WeightH", weight.shape, (size, gates * size))
    for state in filter(None, initial):
        require_shape("an initial state", state.shape, (-1, size))
    return x.with_shape(x.shape[0], size)


@operator(
    "X, H0, WeightX, WeightH, Bias -> Hidden",
    infer=lambda x, h0, input_weight, weight: _states_shape(x, input_weight, weight, 3, h0),
    lod_from="X",
    scratch=["ReorderedH0", "XX", "BatchedInput", "BatchedOut"],
)
def fusion_gru(
    x: Ragged,
    h0: Tensor | None,
    input_weight: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    activation: Activation = "tanh",
    gate_activation: Activation = "sigmoid",
    is_reverse: bool = False,
    origin_mode: bool = False,
) -> Tensor:
    """`gru` on `x @ WeightX`."""
    settings = [(is_reverse, gate_activation, activation, origin_mode)]
    return gru_layer(x, [weight], [bias], [h0], [input_weight], [None], settings=settings)


def _fusion_lstm_shape(
    x: VarSpec, input_weight: VarSpec, weight: VarSpec, _: VarSpec, *initial: VarSpec | None
) -> list[VarSpec]:
    require(initial.count(None) != 1, "give both H0 and C0, or neither")
    return [_states_shape(x, input_weight, weight, 4, *initial)] * 2


@operator(
    "X, WeightX, WeightH, Bias, H0, C0 -> Hidden, Cell",
    infer=_fusion_lstm_shape,
    lod_from="X",
    scratch=[
        *("XX", "BatchedInput", "BatchedHidden", "BatchedCell"),
        *("ReorderedH0", "ReorderedC0", "CheckedCell"),
    ],
)
def fusion_lstm(
    x: Ragged,
    input_weight: Tensor,
    weight: Tensor,
    bias: Tensor,
    h0: Tensor | None,
    c0: Tensor | None,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
) -> tuple[Tensor, Tensor]:
    """`lstm` on `x @ WeightX`."""
    settings = [(is_reverse, use_peepholes, gate_activation, cell_activation, candidate_activation)]
    return lstm_layer(x, [weight], [bias], [h0], [c0], [input_weight], [None], settings=settings)


def _attention_lstm_shape(
    x: VarSpec, c0: VarSpec, h0: VarSpec | None, attention: VarSpec, *others: VarSpec
) -> list[VarSpec]:
    *scalars, weight, bias = others
    require_shape("X", floats(x).shape, (-1, -1))
    require_shape("LSTMWeight", weight.shape, (-1, -1))
    size = weight.shape[1] // 4
    inputs = -1 if min(x.shape[1], size) < 0 else x.shape[1] + size
    require_shape("LSTMWeight", weight.shape, (inputs, 4 * size))
    require_shape("LSTMBias", bias.shape, (1, 4 * size))
    require_shape("AttentionWeight", attention.shape, (inputs, 1))
    for state in filter(None, [c0, h0]):
        require_shape("an initial state", state.shape, (-1, size))
    for scalar in filter(None, scalars):
        require_shape("the attention's bias and scalars", scalar.shape, (1, 1))
    return [x.with_shape(x.shape[0], size)] * 2


@operator(
    "X, C0, H0, AttentionWeight, AttentionBias, AttentionScalar, AttentionScalarBias,"
    " LSTMWeight, LSTMBias -> Hidden, Cell",
    infer=_attention_lstm_shape,
    lod_from="X",
    scratch=["AttentionedX", "AttentionFCOut", "LSTMX", "LSTMOUT"],
    no_grad=True,
)
def attention_lstm(
    x: Ragged,
    c0: Tensor,
    h0: Tensor | None,
    attention: Tensor,
    attention_bias: Tensor | None,
    scalar: Tensor | None,
    scalar_bias: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    *,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
) -> tuple[Tensor, Tensor]:
    """An LSTM whose input at each step is its whole sequence, weighted by attention on the cell.

    LSTMWeight takes the hidden state and that input to the forget, input and output gates and the
    candidate.
    """
    level, (count, width), size = x.sequences, x.rows.shape, c0.shape[1]
    for state in (c0, h0):
        require(state is None or len(state) == level.count, "each sequence needs an initial state")
    zero = x.rows.new_zeros(1)
    texts = padded(x.rows, level, level.longest, zero)
    beyond = padded(zero.expand(count), level, level.longest, zero + 1) > 0
    own = (texts @ attention[:width]).squeeze(2) + (0 if attention_bias is None else attention_bias)

    def step(running: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        scores = (own[running] + cell @ attention[width:]).relu()
        if scalar is not None:
            scores = (scores * scalar + (0 if scalar_bias is None else scalar_bias)).relu()
        shares = scores.masked_fill(beyond[running], -torch.inf).softmax(1)
        summary = (shares[:, None] @ texts[running]).squeeze(1)
        sums = bias.addmm(torch.cat([hidden, summary], dim=1), weight)
        forget, admit, show = gate_named(gate_activation)(sums[:, : 3 * size]).chunk(3, dim=1)
        cell = forget * cell + admit * gate_named(candidate_activation)(sums[:, 3 * size :])
        return show * gate_named(cell_activation)(cell), cell

    initial = torch.zeros_like(c0) if h0 is None else h0, c0
    hidden, cell = scan(step, level_array(level, "segment_ids", c0.device), initial, level)
    return hidden, cell
