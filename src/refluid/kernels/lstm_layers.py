"""Long short-term memories over ragged rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from refluid.ir import Level
from refluid.kernels.activations import activation_named
from refluid.kernels.checks import check_rows, check_shape, check_size, matrix_shape
from refluid.kernels.products import Weight, linear, unpacked
from refluid.kernels.stepping import scan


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
    hiddens, cells = zip(*(_plain(x, way, level) for way in ways))
    return torch.cat(hiddens, dim=1), torch.cat(cells, dim=1)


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
    activate = activation_named(activation)

    def project(hidden: Tensor) -> Tensor:
        return _clipped(activate(hidden @ projection), projection_clip)

    return _plain(x, way, level, project, cell_clip)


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
    state_size, width = matrix_shape("the weight", weight)
    size = width // 4 if project else state_size
    if way.input_weight is not None:
        x = linear(x, way.input_weight, way.input_bias)
    check_rows(level, len(x))
    check_shape("the weight", weight, state_size, 4 * size)
    check_shape("the input", x, level.total, 4 * size)
    check_size("the bias", way.bias, (7 if way.peepholes else 4) * size)
    check_shape("h0", way.h0, level.count, state_size)
    check_shape("c0", way.c0, level.count, size)
    gate = activation_named(way.gate_activation)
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
