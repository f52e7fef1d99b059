"""A recurrent layer is one or more directions over the same rows: usually one, or two opposed."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from refluid.core.checks import check_rows, check_shape, check_size, matrix_shape
from refluid.errors import EnforceNotMet
from refluid.ir import Level
from refluid.ops.math.linear import linear, matmul_shape
from refluid.ops.math.named_activations import activation_named, gate_named
from refluid.ops.rnn.scan import scan

# In a fused layer, each list has an item for each direction.
Tensors = list[Tensor | None]
# A GRU's are (reverse, gate activation, activation, origin mode), and an LSTM's are
# (reverse, peepholes, gate activation, cell activation, candidate activation).
Settings = Sequence[tuple[Any, ...]]


class Direction(NamedTuple):
    """One recurrence. With `input_weight`, it reads `x @ input_weight + input_bias`."""

    weight: Tensor
    bias: Tensor | None
    h0: Tensor | None
    c0: Tensor | None
    input_weight: Tensor | None
    input_bias: Tensor | None
    reverse: bool
    variant: bool  # a GRU's origin mode, or an LSTM's peepholes
    activations: Sequence[str]  # in the order of the settings

    @property
    def tensors(self) -> Sequence[Any]:
        return self[:TENSOR_FIELDS]


TENSOR_FIELDS = 6  # the leading fields of a Direction


def gru_directions(tensors: Sequence[Sequence[Any]], settings: Settings) -> list[Direction]:
    """From the inputs of `gru_layer` that follow X."""
    return [
        Direction(weight, bias, h0, None, input_weight, input_bias, own[0], own[3], own[1:3])
        for weight, bias, h0, input_weight, input_bias, own in zip(*tensors, settings)
    ]


def lstm_directions(tensors: Sequence[Sequence[Any]], settings: Settings) -> list[Direction]:
    """From the inputs of `lstm_layer` that follow X. Peepholes are a part of the bias."""
    return [
        Direction._make((*given, own[0], own[1] and given[1] is not None, own[2:]))
        for given, own in zip(zip(*tensors), settings)
    ]


def check_gru(x: Tensor, direction: Direction, level: Level) -> None:
    size = matrix_shape("the weight", direction.weight)[0]
    _check(x, direction, level, size, 3 * size, 3 * size)


def check_lstm(x: Tensor, direction: Direction, level: Level, size: int | None = None) -> None:
    """`size` is that of the cell, if the hidden state is projected to another."""
    size = len(direction.weight) if size is None else size
    _check(x, direction, level, size, 4 * size, (7 if direction.variant else 4) * size)


def _check(
    x: Tensor, direction: Direction, level: Level, size: int, width: int, biases: int
) -> None:
    """Check a direction that has a cell of `size`, `width` gate values and `biases` bias values."""
    if direction.input_weight is None:
        rows, given = matrix_shape("the input", x)
        check_size("the input bias", direction.input_bias, 0)
    else:
        rows, _, given = matmul_shape(x, direction.input_weight, direction.input_bias)
    state_size, columns = matrix_shape("the weight", direction.weight)
    if columns != width or given != width:
        raise EnforceNotMet(
            f"a recurrence of size {size} needs {width} columns in its weight and its input, "
            f"but they have {columns} and {given}"
        )
    check_rows(level, rows)
    check_size("the bias", direction.bias, biases)
    check_shape("h0", direction.h0, level.count, state_size)
    check_shape("c0", direction.c0, level.count, size)


def split_gru_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Weight holds a [size, 2 * size] matrix and then a [size, size] one, whatever its shape."""
    size = weight.shape[0]
    gates, candidate = weight.reshape(3 * size, size).split_with_sizes((2 * size, size))
    return gates.view(size, 2 * size), candidate


def scan_gru(x: Tensor, direction: Direction, level: Level) -> Tensor:
    """The hidden state after each row, which holds update, reset and candidate inputs."""
    check_gru(x, direction, level)
    gate_weight, candidate_weight = split_gru_weight(direction.weight)
    size = len(gate_weight)
    gate, activate = (
        gate_named(direction.activations[0]),
        activation_named(direction.activations[1]),
    )

    def step(rows: Tensor, hidden: Tensor) -> list[Tensor]:
        gates, candidate = rows.split([2 * size, size], dim=1)
        update, reset = gate(gates.addmm(hidden, gate_weight)).chunk(2, dim=1)
        candidate = activate(candidate.addmm(reset * hidden, candidate_weight))
        old, new = (candidate, hidden) if direction.variant else (hidden, candidate)
        return [old + update * (new - old)]

    x = _gate_inputs(x, direction)
    h0 = x.new_zeros(level.count, size) if direction.h0 is None else direction.h0
    return scan(step, x, [h0], level, direction.reverse)[0]


def scan_lstm(
    x: Tensor,
    direction: Direction,
    level: Level,
    size: int | None = None,
    project: Callable[[Tensor], Tensor] | None = None,
    cell_clip: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The hidden state and the cell after each row.

    A row holds the inputs of the candidate and of the input, forget and output gates. With
    peepholes, the three gates' weights on the cell follow the bias.
    """
    check_lstm(x, direction, level, size)
    weight, bias = direction.weight, direction.bias
    state_size, width = weight.shape
    gate = gate_named(direction.activations[0])
    activate_cell, activate_candidate = map(activation_named, direction.activations[1:])
    peeps = bias.reshape(-1)[width:].chunk(3) if direction.variant and bias is not None else ()

    def step(rows: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        candidate, write, keep, show = rows.addmm(hidden, weight).chunk(4, dim=1)
        if peeps:
            write, keep = write + cell * peeps[0], keep + cell * peeps[1]
        cell = clipped(activate_candidate(candidate) * gate(write) + cell * gate(keep), cell_clip)
        hidden = gate(show + cell * peeps[2] if peeps else show) * activate_cell(cell)
        return [project(hidden) if project else hidden, cell]

    x = _gate_inputs(x, direction)
    h0 = x.new_zeros(level.count, state_size) if direction.h0 is None else direction.h0
    c0 = x.new_zeros(level.count, width // 4) if direction.c0 is None else direction.c0
    hidden, cell = scan(step, x, [h0, c0], level, direction.reverse)
    return hidden, cell


def _gate_inputs(x: Tensor, direction: Direction) -> Tensor:
    if direction.input_weight is not None:
        x = linear(x, direction.input_weight, direction.input_bias)
    return x if direction.bias is None else x + direction.bias.reshape(-1)[: x.shape[1]]


def clipped(x: Tensor, limit: float) -> Tensor:
    """A limit of 0 is none."""
    return x.clamp(-limit, limit) if limit > 0 else x
