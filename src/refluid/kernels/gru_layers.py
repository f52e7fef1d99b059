"""Gated recurrent units over ragged rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from refluid.core.checks import matrix_shape
from refluid.ir import Level
from refluid.kernels.activations import activation_named, gate_named
from refluid.kernels.launch import Routine
from refluid.kernels.linear_layers import linear
from refluid.kernels.pipelines import Stage
from refluid.kernels.products import Packed, Weight, pack_matrices, unpacked
from refluid.kernels.recurrence import Cell, Way, check_way, recur, recurrence_stage
from refluid.kernels.stepping import scan


class PackedGru(Packed):
    """A GRU's weight that no longer changes, laid out for the kernel."""

    @cached_property
    def panels(self) -> Tensor:
        return pack_matrices(_CELL.matrices(self.original))


_CELL = Cell(Routine("gru.forward"), Routine("gru.backward"), (2, 1), 1, PackedGru)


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
    checked = [_checked(x, way, level) for way in ways]
    if _are_usual(ways) and (states := recur(_CELL, x, checked, level)):
        return states[0]
    return torch.cat([_plain(x, way, level) for way in ways], dim=1)


def gru_stage(ways: Sequence[Gru]) -> Stage | None:
    """`gru_layer`, for a pipeline."""
    return recurrence_stage(_CELL, ways, _checked) if _are_usual(ways) else None


def _are_usual(ways: Sequence[Gru]) -> bool:
    return all(way.gate_activation == "sigmoid" and way.activation == "tanh" for way in ways)


def _checked(x: Tensor, given: Gru, level: Level) -> Way:
    weight, bias, h0, input_weight, input_bias, reverse, _, _, origin_mode = given
    tensors = unpacked(weight), bias, h0, None, unpacked(input_weight), input_bias
    way = Way(*tensors, weight, input_weight, reverse, origin_mode)
    size = matrix_shape("the weight", way.weight)[0]
    check_way(x, way, level, size, 3 * size, 3 * size)
    return way


def _plain(x: Tensor, way: Gru, level: Level) -> Tensor:
    gate_weight, candidate_weight = _CELL.matrices(unpacked(way.weight))
    size = len(gate_weight)
    gate, activate = gate_named(way.gate_activation), activation_named(way.activation)

    def step(rows: Tensor, hidden: Tensor) -> list[Tensor]:
        gates, candidate = rows.split([2 * size, size], dim=1)
        update, reset = gate(gates.addmm(hidden, gate_weight)).chunk(2, dim=1)
        candidate = activate(candidate.addmm(reset * hidden, candidate_weight))
        old, new = (candidate, hidden) if way.origin_mode else (hidden, candidate)
        return [old + update * (new - old)]

    if way.input_weight is not None:
        x = linear(x, way.input_weight, way.input_bias)
    if way.bias is not None:
        x = x + way.bias.reshape(-1)
    h0 = x.new_zeros(level.count, size) if way.h0 is None else way.h0
    return scan(step, x, [h0], level, way.reverse)[0]
