"""GRU and LSTM layers over ragged rows."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu.jit.immediate import Immediate
from refluid.backends.cpu.jit.launch import NativeRoutine, address, contiguous
from refluid.backends.cpu.recurrence import Layer, RecurrentCell, has_routines, made_contiguous
from refluid.backends.cpu.recurrence_backward import layer_gradients
from refluid.backends.cpu.updates import CHECK_IDS
from refluid.core.dispatch import first_order, needs_grad
from refluid.core.primitive import Primitive
from refluid.core.values import Ragged
from refluid.ir import Level, VarSpec, VarType
from refluid.ops.rnn.directions import (
    TENSOR_FIELDS,
    Direction,
    Settings,
    Tensors,
    check_gru,
    check_lstm,
)
from refluid.ops.rnn.layer_forms import (
    by_slot,
    directions_of,
    embedded_rnn_layer,
    rnn_layer_backward,
    rnn_layer_forward,
)
from refluid.ops.rnn.recurrent import gru_layer, lstm_layer

_CELLS: dict[Primitive, RecurrentCell] = {
    gru_layer: RecurrentCell(
        NativeRoutine("gru.forward"),
        NativeRoutine("gru.backward"),
        blocks=(2, 1),
        states=1,
        check=check_gru,
    ),
    lstm_layer: RecurrentCell(
        NativeRoutine("lstm.forward"),
        NativeRoutine("lstm.backward"),
        blocks=(4,),
        states=2,
        check=check_lstm,
    ),
}


def _has_routines(*, settings: Settings) -> bool:
    return all(has_routines([each for each in own if type(each) is str]) for own in settings)


def _planned(
    recorder: Any, op: Primitive, x: Any, sequences: Ragged, slots: Any, settings: Settings
) -> tuple[Layer, Any, Any] | None:
    """The layer, `x` as a matrix and any index into that. None if they need the reference."""
    directions, level = directions_of(op, slots, settings), sequences.sequences
    index = sequences.rows if sequences.rows.dtype is torch.int64 else None
    if x.ndim != 2:
        x = x.reshape(len(x), math.prod(x.shape[1:]))
    if type(recorder) is Immediate:
        x, index, directions = x.contiguous(), contiguous(index), made_contiguous(directions)
    if not x.numel():
        return None
    picked = x if index is None else x.as_strided((index.numel(), x.shape[1]), (0, 1))
    if not _CELLS[op].suits(picked, directions, level):
        return None
    return Layer(recorder, _CELLS[op], directions, level), x, index


def _register(op: Primitive) -> None:
    @op.command(when=_has_routines)
    def record(recorder: Any, x: Ragged, *slots: Any, settings: Settings) -> Any:
        if not (planned := _planned(recorder, op, x.rows, x, slots, settings)):
            return NotImplemented
        layer, rows, _ = planned
        tensors = [each for direction in layer.directions for each in direction.tensors]
        if type(recorder) is Immediate and needs_grad(rows, *tensors):
            states = _Recurrence.apply(layer.cell, layer.directions, layer.level, rows, *tensors)
        else:
            states = layer.forward(rows)[0]
        return states[0] if op is gru_layer else tuple(states)

    @op.kernel("cpu", torch.float32)
    def run(x: Ragged, *slots: Tensors, settings: Settings) -> Any:
        return record(Immediate(), x, *slots, settings=settings)


_register(gru_layer)
_register(lstm_layer)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        cell: RecurrentCell,
        directions: Sequence[Direction],
        level: Level,
        x: Tensor,
        *tensors: Tensor | None,
    ) -> tuple[Tensor, ...]:
        states, gates = Layer(Immediate(), cell, directions, level).forward(x, keep_gates=True)
        ctx.cell, ctx.level = cell, level
        ctx.options = [direction[TENSOR_FIELDS:] for direction in directions]
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*states[1:])
        ctx.save_for_backward(x, states[0], states[-1], gates, *tensors)
        return tuple(states)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        x, hidden, memory, gates, *tensors = ctx.saved_tensors
        directions = [
            Direction._make((*tensors[index * TENSOR_FIELDS :][:TENSOR_FIELDS], *options))
            for index, options in enumerate(ctx.options)
        ]
        layer, needed = Layer(Immediate(), ctx.cell, directions, ctx.level), ctx.needs_input_grad
        grad = torch.zeros_like(hidden) if grad is None else grad.contiguous()
        return *[None] * 3, *layer_gradients(layer, x, (hidden, memory), gates, grad, needed[3:])


@rnn_layer_forward.command(when=_has_routines, exempt=["Sequences"])
def _forward(
    recorder: Any, x: Any, sequences: Ragged, tensors: Any, *, layer: Primitive, settings: Settings
) -> Any:
    planned = _planned(recorder, layer, x, sequences, by_slot(tensors, settings), settings)
    return planned[0].forward(planned[1], True, planned[2]) if planned else NotImplemented


@rnn_layer_forward.kernel(
    "cpu", torch.float32, when=lambda x, _, ts, **k: not needs_grad(x, *ts), exempt=["Sequences"]
)
def _run_forward(*inputs: Any, wanted: Sequence[int], **attrs: Any) -> Any:
    return _forward(Immediate(), *inputs, **attrs)


@rnn_layer_backward.command(when=_has_routines, exempt=["Sequences"])
def _backward(
    recorder: Any,
    grad: Any,
    x: Any,
    sequences: Ragged,
    tensors: Any,
    states: Any,
    gates: Any,
    *,
    layer: Primitive,
    settings: Settings,
    wanted: Sequence[int],
) -> Any:
    planned = _planned(recorder, layer, x, sequences, by_slot(tensors, settings), settings)
    if not (planned and gates.numel() and grad.shape == states[0].shape):
        return NotImplemented
    # Where each input stands among `x` and the tensors of one direction after another.
    numbered = directions_of(layer, by_slot(range(1, 1 + len(tensors)), settings), settings)
    order = [0, *(number for each in numbered for number in each.tensors)]
    needed = [number in wanted for number in order]
    found = layer_gradients(*planned[:2], states, gates, grad, needed, planned[2])
    grads = dict(zip(order, found))
    return [grads[each] if each else grads[0].reshape(*x.shape) for each in wanted]


@rnn_layer_backward.kernel("cpu", torch.float32, exempt=["Sequences"])
def _run_backward(grad: Tensor, *others: Any, **attrs: Any) -> Any:
    return _backward(Immediate(), grad.contiguous(), *others, **attrs)


def _has_long_ids(table: VarSpec, ids: VarSpec, *, settings: Settings) -> bool:
    return ids.dtype is VarType.INT64 and _has_routines(settings=settings)


@embedded_rnn_layer.command(when=_has_long_ids, exempt=["Ids"])
def _embedded(
    recorder: Any,
    table: Any,
    ids: Ragged,
    tensors: Any,
    projected: Any,
    *,
    layer: Primitive,
    settings: Settings,
) -> Any:
    planned = _planned(recorder, layer, table, ids, by_slot(tensors, settings), settings)
    if not planned or (index := planned[2]) is None or index.shape[1:] != (1,):
        return NotImplemented
    recorder.launch([CHECK_IDS.call(address(index), len(index), len(table), recorder.refused)])
    return planned[0].steps(list(map(address, projected)), index)


@embedded_rnn_layer.kernel("cpu", torch.float32, exempt=["Ids"])
def _run_embedded(*inputs: Any, padding_idx: int, **attrs: Any) -> Any:
    states = _embedded(recorder := Immediate(), *inputs, **attrs)
    return NotImplemented if recorder.has_refused else states
