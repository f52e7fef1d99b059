"""GRU and LSTM layers over ragged rows."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cuda.recurrence import Gru, Lstm, Recurrence
from refluid.backends.cuda.self_check import Call, Sampler, self_checked
from refluid.core.values import Ragged
from refluid.ir import Level
from refluid.ops.math.linear import linear
from refluid.ops.rnn.directions import (
    Direction,
    Settings,
    Tensors,
    check_gru,
    check_lstm,
    gru_directions,
    lstm_directions,
    scan_gru,
    scan_lstm,
)
from refluid.ops.rnn.recurrent import gru_layer, lstm_layer, row_matrix

States = tuple[Tensor, ...]

_ACTIVATIONS = frozenset(["identity", "relu", "tanh", "sigmoid"])
_LARGEST = 16384  # An int32 still counts the numbers in a weight.
_MOST_DIRECTIONS = 30  # It has a bit for each.


@gru_layer.kernel("cuda", torch.float32)
def _gru_layer(x: Ragged, *tensors: Tensors, settings: Settings) -> Any:
    states = _layer(_gru, check_gru, x, gru_directions(tensors, settings))
    return states[0] if states else NotImplemented


@lstm_layer.kernel("cuda", torch.float32)
def _lstm_layer(x: Ragged, *tensors: Tensors, settings: Settings) -> Any:
    return _layer(_lstm, check_lstm, x, lstm_directions(tensors, settings)) or NotImplemented


def _layer(
    run: Callable[..., Any], check: Callable[..., None], x: Ragged, directions: list[Direction]
) -> States | None:
    """Directions of one kind share a launch."""
    rows, level = row_matrix(x), x.sequences
    for each in directions:
        check(rows, each, level)
        if not (0 < len(each.weight) <= _LARGEST and _ACTIVATIONS.issuperset(each.activations)):
            return None
    if not level.total:
        return None
    kinds = {(_kind(each), each.input_weight is None) for each in directions}
    together = len(kinds) == 1 and len(directions) <= _MOST_DIRECTIONS
    groups = [directions] if together else [[each] for each in directions]
    parts = [run(rows, group, level=level) for group in groups]
    return None if any(part is NotImplemented for part in parts) else _side_by_side(parts)


def _kind(direction: Direction) -> Hashable:
    return len(direction.weight), bool(direction.variant), tuple(direction.activations)


def _key(x: Tensor, directions: list[Direction], *, level: Level) -> Hashable:
    return _kind(directions[0])


def _sample(sampler: Sampler, x: Tensor, directions: list[Direction], **_: Any) -> Call:
    """Two opposed directions, with every input that there can be."""
    like, level = directions[0], sampler.level()
    size, width = like.weight.shape
    is_lstm = width == 4 * size

    def direction(reverse: bool) -> Direction:
        return like._replace(
            weight=sampler.tensor(size, width, scale=size**-0.5),
            bias=sampler.tensor(1, 7 * size if is_lstm and like.variant else width, scale=0.25),
            h0=sampler.tensor(level.count, size),
            c0=sampler.tensor(level.count, size) if is_lstm else None,
            input_weight=sampler.tensor(3, width, scale=0.5),
            input_bias=sampler.tensor(width, scale=0.25),
            reverse=reverse,
        )

    return (sampler.tensor(level.total, 3), [direction(False), direction(True)]), {"level": level}


def _gru_reference(x: Tensor, directions: list[Direction], *, level: Level) -> States:
    return _side_by_side([(scan_gru(x, each, level),) for each in directions])


@self_checked("gru", _gru_reference, key=_key, sample=_sample)
def _gru(x: Tensor, directions: list[Direction], *, level: Level) -> States:
    like, size = directions[0], len(directions[0].weight)
    gate, candidate = like.activations
    constants = {"ORIGIN_MODE": bool(like.variant), "GATE": gate, "CANDIDATE": candidate}
    layer = Recurrence(level, size, [each.reverse for each in directions], constants)
    h0 = _joined([each.h0 for each in directions], x, level.count, size)
    return (Gru.apply(*_inputs(x, directions, 3 * size), h0, layer),)


def _lstm_reference(x: Tensor, directions: list[Direction], *, level: Level) -> States:
    hidden, cell = _side_by_side([scan_lstm(x, each, level) for each in directions])
    return hidden, cell.detach()


@self_checked("lstm", _lstm_reference, key=_key, sample=_sample)
def _lstm(x: Tensor, directions: list[Direction], *, level: Level) -> States:
    like, size = directions[0], len(directions[0].weight)
    constants: dict[str, Any] = dict(zip(["GATE", "CELL", "CANDIDATE"], like.activations))
    constants["PEEPHOLES"] = bool(like.variant)
    layer = Recurrence(level, size, [each.reverse for each in directions], constants)
    h0 = _joined([each.h0 for each in directions], x, level.count, size)
    c0 = _joined([each.c0 for each in directions], x, level.count, size)
    return Lstm.apply(*_inputs(x, directions, (7 if like.variant else 4) * size), h0, c0, layer)


def _inputs(x: Tensor, directions: list[Direction], biases: int) -> tuple[Tensor, Tensor, Tensor]:
    """The inputs of all directions' gates, from one matmul, and their weights and biases."""
    width = directions[0].weight.shape[1]
    if directions[0].input_weight is None:
        inputs = _concat([x] * len(directions), 1)
    else:
        weight = _joined([each.input_weight for each in directions], x, x.shape[1], width)
        inputs = linear(x, weight, _joined([each.input_bias for each in directions], x, width))
    weights = _concat([each.weight for each in directions], 0)
    return inputs, weights, _joined([each.bias for each in directions], x, 1, biases)


def _joined(tensors: Tensors, like: Tensor, *shape: int) -> Tensor:
    """Tensors of this shape along their last axis, with zeros for None."""
    if all(tensor is None for tensor in tensors):
        return like.new_zeros(*shape[:-1], shape[-1] * len(tensors))
    filled = [like.new_zeros(shape) if tensor is None else tensor for tensor in tensors]
    return _concat([each if each.shape == shape else each.reshape(shape) for each in filled], -1)


def _concat(tensors: Sequence[Tensor], axis: int) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), axis)


def _side_by_side(parts: Sequence[States]) -> States:
    return tuple(_concat(states, 1) for states in zip(*parts))
