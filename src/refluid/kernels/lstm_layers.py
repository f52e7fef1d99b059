"""Long short-term memories over ragged rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from refluid.core.checks import check_shape, matrix_shape
from refluid.ir import Level
from refluid.kernels.activations import activation_named, gate_named
from refluid.kernels.launch import Routine
from refluid.kernels.linear_layers import linear
from refluid.kernels.pipelines import Stage
from refluid.kernels.products import Packed, Weight, unpacked
from refluid.kernels.recurrence import Cell, Way, check_way, recur, recurrence_stage
from refluid.kernels.stepping import scan

_CELL = Cell(Routine("lstm.forward"), Routine("lstm.backward"), (4,), 2, Packed)


class Lstm(NamedTuple):
    """One LSTM of a layer. With `input_weight`, it reads `x @ input_weight + input_bias`."""

    weight: Weight
    bias: Tensor | None = None
    h0: Tensor | None = None
    c0: Tensor | None = None
    input_weight: Weight | None = None
    input_bias: Tensor | None = None
    reverse: bool = False
    peepholes: bool = False
    gate_activation: str = "sigmoid"
    cell_activation: str = "tanh"
    candidate_activation: str = "tanh"


def lstm(
    x: Tensor,
    weight: Weight,
    bias: Tensor | None,
    h0: Tensor | None,
    c0: Tensor | None,
    level: Level,
    *,
    reverse: bool = False,
    peepholes: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
) -> tuple[Tensor, Tensor]:
    """The hidden state and the cell after each row of `x`.

    A row holds the inputs of the candidate and of the input, forget and output gates. With
    `peepholes`, the three gates' weights on the cell follow the bias.
    """
    activations = gate_activation, cell_activation, candidate_activation
    way = Lstm(weight, bias, h0, c0, None, None, reverse, peepholes, *activations)
    return lstm_layer(x, [way], level)


def lstm_layer(x: Tensor, ways: Sequence[Lstm], level: Level) -> tuple[Tensor, Tensor]:
    """Run several LSTMs over the same rows, and return their states side by side."""
    checked = [_checked_unprojected(x, way, level) for way in ways]
    if _are_usual(ways) and (states := recur(_CELL, x, checked, level)):
        return states[0], states[1]
    hiddens, cells = zip(*(_plain(x, way, level) for way in ways))
    return torch.cat(hiddens, dim=1), torch.cat(cells, dim=1)


def lstm_stage(ways: Sequence[Lstm]) -> Stage | None:
    """The hidden states of `lstm_layer`, for a pipeline."""
    return recurrence_stage(_CELL, ways, _checked_unprojected) if _are_usual(ways) else None


def _are_usual(ways: Sequence[Lstm]) -> bool:
    return all(
        way.gate_activation == "sigmoid"
        and way.cell_activation == way.candidate_activation == "tanh"
        for way in ways
    )


def _checked_unprojected(x: Tensor, way: Lstm, level: Level) -> Way:
    return _checked(x, way, level, len(unpacked(way.weight)))


def lstmp(
    x: Tensor,
    way: Lstm,
    projection: Tensor,
    level: Level,
    *,
    activation: str = "tanh",
    cell_clip: float = 0.0,
    projection_clip: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """An LSTM whose hidden state is `activation(hidden @ projection)`. A clip of 0 is none."""
    size, projected = matrix_shape("the projection", projection)
    check_shape("the weight", unpacked(way.weight), projected, 4 * size)
    _checked(x, way, level, size)
    activate = activation_named(activation)

    def project(hidden: Tensor) -> Tensor:
        return _clipped(activate(hidden @ projection), projection_clip)

    return _plain(x, way, level, project, cell_clip)


def _checked(x: Tensor, given: Lstm, level: Level, size: int) -> Way:
    weight, bias, h0, c0, input_weight, input_bias, reverse, peepholes, *_ = given
    tensors = unpacked(weight), bias, h0, c0, unpacked(input_weight), input_bias
    way = Way(*tensors, weight, input_weight, reverse, peepholes and bias is not None)
    check_way(x, way, level, size, 4 * size, (7 if peepholes else 4) * size)
    return way


def _clipped(x: Tensor, limit: float) -> Tensor:
    return x.clamp(-limit, limit) if limit > 0 else x


def _plain(
    x: Tensor,
    way: Lstm,
    level: Level,
    project: Callable[[Tensor], Tensor] | None = None,
    cell_clip: float = 0.0,
) -> tuple[Tensor, Tensor]:
    weight = unpacked(way.weight)
    state_size, width = weight.shape
    size = width // 4
    if way.input_weight is not None:
        x = linear(x, way.input_weight, way.input_bias)
    gate = gate_named(way.gate_activation)
    activate_cell = activation_named(way.cell_activation)
    activate_candidate = activation_named(way.candidate_activation)
    peeps: Sequence[Tensor] = ()
    if way.bias is not None:
        bias = way.bias.reshape(-1)
        x = x + bias[:width]
        peeps = bias[width:].chunk(3) if way.peepholes else ()

    def step(rows: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        candidate, write, keep, show = rows.addmm(hidden, weight).chunk(4, dim=1)
        if peeps:
            write, keep = write + cell * peeps[0], keep + cell * peeps[1]
        cell = _clipped(activate_candidate(candidate) * gate(write) + cell * gate(keep), cell_clip)
        hidden = gate(show + cell * peeps[2] if peeps else show) * activate_cell(cell)
        return [project(hidden) if project else hidden, cell]

    h0 = x.new_zeros(level.count, state_size) if way.h0 is None else way.h0
    c0 = x.new_zeros(level.count, size) if way.c0 is None else way.c0
    hidden, cell = scan(step, x, [h0, c0], level, way.reverse)
    return hidden, cell
