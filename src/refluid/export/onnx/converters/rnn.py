"""Recurrences and CRF decoding.

The usual GRU and LSTM become ONNX's own, which runtimes have kernels for. What those cannot
express, such as the cell of every step, becomes a Scan.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refluid.export.onnx.converters.pointwise import apply_activation
from refluid.export.onnx.converters.registry import converts, refuse_if
from refluid.export.onnx.converters.sequence import unpad_batch
from refluid.export.onnx.sequences import OnnxLevel
from refluid.export.onnx.symbols import OnnxValue
from refluid.ops.rnn.stacked_lstm import weight_shapes

_BY_CODE = ("identity", "sigmoid", "tanh", "relu")


def _fits_native_rnn(gate: str, others: Sequence[str], *weights: OnnxValue | None) -> bool:
    fixed = all(each.array is not None and each.dtype == "float32" for each in weights if each)
    return fixed and gate == "sigmoid" and set(others) == {"tanh"}


def _value(weight: OnnxValue | None) -> Any:
    return weight.array if weight else np.zeros(1, "float32")


def _native_rnn(
    kind: str,
    x: OnnxValue,
    weight: np.ndarray,
    bias: np.ndarray,
    gates: Sequence[tuple[int, int]],
    reverse: bool,
    states: Sequence[OnnxValue | None],
    peepholes: np.ndarray | None = None,
) -> OnnxValue:
    """ONNX's recurrence. `gates` has, for each of its gates, the index of ours and a sign."""
    size, width = weight.shape
    rows, projection = x, np.eye(width, dtype="float32")
    if x.affine and all(each.array is not None for each in x.affine[1:] if each):
        rows, projection = x.affine[0], _value(x.affine[1])
        bias = bias + _value(x.affine[2]).ravel()

    def reorder_gates(columns: np.ndarray) -> np.ndarray:
        parts = np.split(columns, len(gates), axis=-1)
        return np.concatenate([parts[index] * sign for index, sign in gates], axis=-1).T[None]

    biases = np.pad(reorder_gates(np.broadcast_to(bias, width)), [(0, 0), (0, width)])
    level = x.lod[-1]
    # ONNX Runtime aborts on a batch of no sequences, so that gets a blank one.
    blank = [0, level.count.op("Equal", 0).cast("int64")]
    steps = level.padded(rows, reverse=reverse).op("Pad", blank, None, [1])
    starts = (each and each.unsqueeze(0).op("Pad", blank, None, [1]) for each in states)
    weights = reorder_gates(projection), reorder_gates(weight), biases
    out = steps.op(kind, *weights, None, *starts, peepholes, hidden_size=size)
    return level.unpadded(out.squeeze(1), reverse)


def _initial_state(state: OnnxValue | None, x: OnnxValue, size: int) -> OnnxValue:
    return state or x.builder.full(x.builder.integers(x.lod[-1].count, size), 0, x.dtype)


def _gru_matrices(weight: OnnxValue) -> tuple[OnnxValue, OnnxValue]:
    """The gates' weights lie in memory before the candidate's."""
    size = weight.shape[0]
    stacked = weight.reshape(3 * size, size)
    return stacked.part(0, 0, 2 * size).reshape(size, 2 * size), stacked.part(0, 2 * size)


def _gru_step(
    x: OnnxValue,
    hidden: OnnxValue,
    weight: OnnxValue,
    gate: str,
    activation: str,
    origin_mode: bool,
) -> list[OnnxValue]:
    size = weight.shape[0]
    gate_weight, candidate_weight = _gru_matrices(weight)
    gates = apply_activation(x.part(1, 0, 2 * size) + hidden @ gate_weight, gate)
    update, reset = gates.chunks(2, 1)
    reset_hidden = reset * hidden
    candidate = apply_activation(x.part(1, 2 * size) + reset_hidden @ candidate_weight, activation)
    old, new = (candidate, hidden) if origin_mode else (hidden, candidate)
    return [gates.op("Concat", candidate, axis=1), reset_hidden, old + update * (new - old)]


@converts()
def gru(
    x: OnnxValue,
    h0: OnnxValue | None,
    weight: OnnxValue,
    bias: OnnxValue | None,
    *,
    activation: str,
    gate_activation: str,
    is_reverse: bool,
    origin_mode: bool,
) -> OnnxValue:
    size = weight.shape[0]
    if _fits_native_rnn(gate_activation, [activation], weight, bias):
        gates, candidate = np.split(_value(weight).reshape(3 * size, size), [2 * size])
        joined = np.hstack([gates.reshape(size, 2 * size), candidate])
        # ONNX's update gate is that of `origin_mode`, and 1 - sigmoid(x) is sigmoid(-x).
        order = [(0, 1 if origin_mode else -1), (1, 1), (2, 1)]
        return _native_rnn("GRU", x, joined, _value(bias).ravel(), order, is_reverse, [h0])

    def step(rows: OnnxValue, hidden: OnnxValue) -> list[OnnxValue]:
        return _gru_step(rows, hidden, weight, gate_activation, activation, origin_mode)[2:]

    rows = x + bias.reshape(-1) if bias else x
    return x.lod[-1].scan(step, rows, [_initial_state(h0, x, size)], is_reverse)[0]


@converts()
def lstm(
    x: OnnxValue,
    h0: OnnxValue | None,
    c0: OnnxValue | None,
    weight: OnnxValue,
    bias: OnnxValue,
    *,
    use_peepholes: bool,
    is_reverse: bool,
    gate_activation: str,
    cell_activation: str,
    candidate_activation: str,
    used: list[bool],
) -> list[OnnxValue]:
    size, width = weight.shape
    others = [cell_activation, candidate_activation]
    if not used[1] and _fits_native_rnn(gate_activation, others, weight, bias):
        biases, rest = np.split(_value(bias).ravel(), [width])
        peepholes = rest.reshape(3, size)[[0, 2, 1]].reshape(1, -1) if use_peepholes else None
        order = [(1, 1), (3, 1), (2, 1), (0, 1)]
        return [
            _native_rnn("LSTM", x, _value(weight), biases, order, is_reverse, [h0, c0], peepholes)
        ]
    activations = gate_activation, cell_activation, candidate_activation
    states = [_initial_state(h0, x, size), _initial_state(c0, x, size)]
    step = _lstm_step(weight, bias, use_peepholes, activations)
    return x.lod[-1].scan(step, x, states, is_reverse)


def _clip(x: OnnxValue, bound: float) -> OnnxValue:
    return x.op("Clip", -bound, bound) if bound > 0 else x


def _lstm_step(
    weight: OnnxValue,
    bias: OnnxValue,
    peepholes: bool,
    activations: Sequence[str],
    cell_clip: float = 0,
) -> Callable[..., list[OnnxValue]]:
    """`activations` are those of the gates, the cell and the candidate."""
    flat, width = bias.reshape(-1), weight.shape[1]
    biases, peeps = flat.part(0, 0, width), flat.part(0, width).chunks(3, 0) if peepholes else []

    def gate(value: OnnxValue, cell: OnnxValue, index: int) -> OnnxValue:
        return apply_activation(value + cell * peeps[index] if peeps else value, activations[0])

    def step(rows: OnnxValue, hidden: OnnxValue, cell: OnnxValue) -> list[OnnxValue]:
        candidate, input_gate, forget_gate, output_gate = (rows + biases + hidden @ weight).chunks(
            4, 1
        )
        written = apply_activation(candidate, activations[2]) * gate(input_gate, cell, 0)
        cell = _clip(written + cell * gate(forget_gate, cell, 1), cell_clip)
        return [gate(output_gate, cell, 2) * apply_activation(cell, activations[1]), cell]

    return step


@converts()
def lstmp(
    x: OnnxValue,
    weight: OnnxValue,
    projection: OnnxValue,
    bias: OnnxValue,
    h0: OnnxValue | None,
    c0: OnnxValue | None,
    *,
    use_peepholes: bool,
    is_reverse: bool,
    cell_clip: float,
    proj_clip: float,
    gate_activation: str,
    cell_activation: str,
    candidate_activation: str,
    proj_activation: str,
) -> list[OnnxValue]:
    activations = gate_activation, cell_activation, candidate_activation
    lstm_step = _lstm_step(weight, bias, use_peepholes, activations, cell_clip)
    last = "identity" if proj_activation == "identity" else cell_activation

    def step(*given: OnnxValue) -> list[OnnxValue]:
        hidden, cell = lstm_step(*given)
        return [_clip(apply_activation(hidden @ projection, last), proj_clip), cell]

    states = [
        _initial_state(h0, x, projection.shape[1]),
        _initial_state(c0, x, projection.shape[0]),
    ]
    return x.lod[-1].scan(step, x, states, is_reverse)


@converts(ignores=["seed"])
def cudnn_lstm(
    x: OnnxValue,
    init_h: OnnxValue,
    init_c: OnnxValue,
    weight: OnnxValue,
    *,
    hidden_size: int,
    num_layers: int,
    is_bidirec: bool,
    dropout_prob: float,
    is_test: bool,
) -> list[OnnxValue]:
    refuse_if(dropout_prob and num_layers > 1 and not is_test, "in training mode")
    refuse_if(weight.array is None or x.shape[-1] < 0, "with weights or a width that vary")
    directions = 1 + is_bidirec
    sizes = [
        math.prod(each) for each in weight_shapes(x.shape[-1], hidden_size, num_layers, directions)
    ]
    flat = np.split(_value(weight).ravel(), np.cumsum(sizes)[:-1])
    # ONNX's gates are input, output, forget and candidate.
    parts = [each.reshape(4, -1)[[0, 3, 1, 2]].reshape(4 * hidden_size, -1) for each in flat]
    options = {
        "hidden_size": hidden_size,
        "direction": "bidirectional" if is_bidirec else "forward",
    }
    last = []
    for first in range(0, num_layers * directions, directions):
        own, biases = (parts[at + 2 * first :][: 2 * directions] for at in (0, len(parts) // 2))
        arrays = np.stack(own[::2]), np.stack(own[1::2]), np.reshape(biases, (directions, -1))
        states = (each.part(0, first, first + directions) for each in (init_h, init_c))
        inputs = [x, *map(x.builder.constant, arrays), None, *states]
        out, *ends = x.builder.node("LSTM", inputs, [x.dtype] * 3, **options)
        x = out.permute(0, 2, 1, 3).reshape(x.sizes(0, 2), directions * hidden_size)
        last.append(ends)
    return [x, *(head.op("Concat", *rest, axis=0) for head, *rest in zip(*last))]


@converts()
def gru_unit(
    x: OnnxValue,
    hidden: OnnxValue,
    weight: OnnxValue,
    bias: OnnxValue | None,
    *,
    activation: int,
    gate_activation: int,
    origin_mode: bool,
) -> list[OnnxValue]:
    names = _BY_CODE[gate_activation], _BY_CODE[activation]
    return _gru_step(x + bias if bias else x, hidden, weight, *names, origin_mode)


@converts()
def lstm_unit(x: OnnxValue, cell: OnnxValue, *, forget_bias: float) -> list[OnnxValue]:
    input_gate, forget_gate, output_gate, candidate = x.chunks(4, 1)
    cell = (forget_gate + forget_bias).op("Sigmoid") * cell + input_gate.op(
        "Sigmoid"
    ) * candidate.op("Tanh")
    return [cell, output_gate.op("Sigmoid") * cell.op("Tanh")]


def _viterbi(emission: OnnxValue, transition: OnnxValue, level: OnnxLevel) -> OnnxValue:
    builder, tags = emission.builder, transition.shape[1]
    start, end, moves = transition.part(0, 0, 1), transition.part(0, 1, 2), transition.part(0, 2)
    # Row `j` weighs the moves to tag `j`, and one more row the moves to the end.
    leaving = moves.permute(1, 0).op("Concat", end, axis=0)

    def forward(rows: OnnxValue, _scores: OnnxValue, arriving: OnnxValue) -> list[OnnxValue]:
        scores = arriving + rows
        return [scores, (scores.unsqueeze(2) + moves).reduce("Max", 1)]

    def backward(scores: OnnxValue, following: OnnxValue) -> list[OnnxValue]:
        return [(scores + leaving.take(following)).op("ArgMax", axis=1, keepdims=0)]

    scores = level.scan(forward, emission, [start.op("Expand", [level.count, tags])] * 2)[0]
    return level.scan(backward, scores, [builder.full(level.count, tags, "int64")], True)[0]


@converts()
def crf_decoding(
    emission: OnnxValue, transition: OnnxValue, label: OnnxValue | None, length: OnnxValue | None
) -> OnnxValue:
    rows, level = unpad_batch(emission, length) if length else (emission, emission.lod[-1])
    path = _viterbi(rows, transition, level)
    if label:
        labels = unpad_batch(label, length)[0] if length else label
        path = path.op("Equal", labels.cast("int64").reshape(-1)).cast("int64")
    if length:
        return level.padded(path, steps=emission.sizes(1, 2)).permute(1, 0)
    return path.unsqueeze(1)
