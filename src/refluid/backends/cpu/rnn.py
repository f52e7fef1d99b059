"""GRU and LSTM layers over ragged rows."""

from typing import Any

import torch

from refluid.backends.cpu.jit.launch import NativeRoutine
from refluid.backends.cpu.jit.recorder import Recorder
from refluid.backends.cpu.recurrence import RecurrentCell, record_recurrence, recur
from refluid.core.values import Ragged
from refluid.ops.rnn.directions import (
    Settings,
    Tensors,
    check_gru,
    check_lstm,
    gru_directions,
    lstm_directions,
)
from refluid.ops.rnn.recurrent import gru_layer, lstm_layer, row_matrix

_GRU = RecurrentCell(
    NativeRoutine("gru.forward"),
    NativeRoutine("gru.backward"),
    blocks=(2, 1),
    states=1,
    activations=("sigmoid", "tanh"),
    check=check_gru,
)
_LSTM = RecurrentCell(
    NativeRoutine("lstm.forward"),
    NativeRoutine("lstm.backward"),
    blocks=(4,),
    states=2,
    activations=("sigmoid", "tanh", "tanh"),
    check=check_lstm,
)


@gru_layer.kernel("cpu", torch.float32)
def _gru_layer(x: Ragged, *tensors: Tensors, settings: Settings) -> Any:
    states = recur(_GRU, row_matrix(x), gru_directions(tensors, settings), x.sequences)
    return states[0] if states else NotImplemented


@lstm_layer.kernel("cpu", torch.float32)
def _lstm_layer(x: Ragged, *tensors: Tensors, settings: Settings) -> Any:
    states = recur(_LSTM, row_matrix(x), lstm_directions(tensors, settings), x.sequences)
    return tuple(states) if states else NotImplemented


@gru_layer.command(
    when=lambda *, settings: all(tuple(own[1:3]) == _GRU.activations for own in settings),
    frozen=gru_layer.weights,
)
def _gru_command(recorder: Recorder, x: Ragged, *refs: Any, settings: Settings) -> Any:
    states = record_recurrence(recorder, _GRU, x.rows, gru_directions(refs, settings), x.sequences)
    return states[0] if states else NotImplemented


@lstm_layer.command(
    when=lambda *, settings: all(tuple(own[2:]) == _LSTM.activations for own in settings),
    frozen=lstm_layer.weights,
)
def _lstm_command(recorder: Recorder, x: Ragged, *refs: Any, settings: Settings) -> Any:
    directions = lstm_directions(refs, settings)
    return record_recurrence(recorder, _LSTM, x.rows, directions, x.sequences) or NotImplemented
