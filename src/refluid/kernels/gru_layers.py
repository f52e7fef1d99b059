"""Gated recurrent units over ragged rows."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from refluid.ir import Level
from refluid.kernels.activations import activation_named
from refluid.kernels.checks import check_rows, check_shape, check_size, matrix_shape
from refluid.kernels.products import Packed, Weight, linear, unpacked
from refluid.kernels.stepping import scan


class PackedGru(Packed):
    """A GRU's weight that no longer changes, laid out for the kernel."""


class Gru(NamedTuple):
    """One GRU of a layer. With `input_weight`, it reads `x @ input_weight + input_bias`."""

    weight: Tensor | PackedGru
    bias: Tensor | None = None
    h0: Tensor | None = None
    input_weight: Weight | None = None
    input_bias: Tensor | None = None
    reverse: bool = False
    gate_activation: str = "sigmoid"
    activation: str = "tanh"
    origin_mode: bool = False


def pack_gru(weight: Tensor) -> PackedGru:
    """Lay out a GRU's [D, 3D] weight once, for many calls."""
    return PackedGru(weight)


def gru(
    x: Tensor,
    weight: Tensor | PackedGru,
    bias: Tensor | None,
    h0: Tensor | None,
    level: Level,
    *,
    reverse: bool = False,
    gate_activation: str = "sigmoid",
    activation: str = "tanh",
    origin_mode: bool = False,
) -> Tensor:
    """The hidden state after each row of `x`, which holds update, reset and candidate inputs."""
    way = Gru(weight, bias, h0, None, None, reverse, gate_activation, activation, origin_mode)
    return gru_layer(x, [way], level)


def gru_layer(x: Tensor, ways: Sequence[Gru], level: Level) -> Tensor:
    """Run several GRUs over the same rows, and return their hidden states side by side."""
    return torch.cat([_plain(x, way, level) for way in ways], dim=1)


def _plain(x: Tensor, way: Gru, level: Level) -> Tensor:
    weight = unpacked(way.weight)
    size = matrix_shape("the weight", weight)[0]
    if way.input_weight is not None:
        x = linear(x, way.input_weight, way.input_bias)
    check_rows(level, len(x))
    check_shape("the weight", weight, size, 3 * size)
    check_shape("the input", x, level.total, 3 * size)
    check_size("the bias", way.bias, 3 * size)
    check_shape("h0", way.h0, level.count, size)
    gate, activate = activation_named(way.gate_activation), activation_named(way.activation)
    first, second = weight.reshape(-1).split([2 * size * size, size * size])
    gate_weight, candidate_weight = first.view(size, 2 * size), second.view(size, size)

    def step(rows: Tensor, hidden: Tensor) -> list[Tensor]:
        gates, candidate = rows.split([2 * size, size], dim=1)
        update, reset = gate(gates.addmm(hidden, gate_weight)).chunk(2, dim=1)
        candidate = activate(candidate.addmm(reset * hidden, candidate_weight))
        old, new = (candidate, hidden) if way.origin_mode else (hidden, candidate)
        return [old + update * (new - old)]

    if way.bias is not None:
        x = x + way.bias.reshape(-1)
    h0 = x.new_zeros(level.count, size) if way.h0 is None else way.h0
    return scan(step, x, [h0], level, way.reverse)[0]
