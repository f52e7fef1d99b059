"""Other forms of `gru_layer` and `lstm_layer`, for the static backward pass and for serving.

The attribute `layer` says which of the two. Tensors holds its inputs after X, slot after slot.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from refluid.core.interpreter import bind
from refluid.core.primitive import Primitive, Tag, operator
from refluid.core.values import Ragged
from refluid.core.vjp import recomputed_gradients
from refluid.ir import VarSpec
from refluid.ops.math.linear import linear
from refluid.ops.nn.embedding import lookup_table
from refluid.ops.rnn.directions import Direction, Settings, Tensors, gru_directions, lstm_directions
from refluid.ops.rnn.recurrent import gru_layer, layer_shape


def by_slot(tensors: Sequence[Any], settings: Settings) -> list[Any]:
    count = len(settings)
    return [tensors[start : start + count] for start in range(0, len(tensors), count)]


def directions_of(layer: Primitive, slots: Sequence[Any], settings: Settings) -> list[Direction]:
    return (gru_directions if layer is gru_layer else lstm_directions)(slots, settings)


def _states(layer: Primitive, x: Ragged, tensors: Tensors, settings: Settings) -> list[Tensor]:
    states = layer(x, *by_slot(tensors, settings), settings=settings)
    return [states] if layer is gru_layer else list(states)


def _forward_shape(
    x: VarSpec, tensors: list[VarSpec], *, layer: Primitive, settings: Settings
) -> tuple[list[VarSpec], VarSpec]:
    states = [layer_shape(x, tensors[: len(settings)])] * len(layer.outputs)
    return states, x.with_shape(len(settings), -1, -1)


@operator(
    "X, Tensors -> States, Gates",
    infer=_forward_shape,
    lod_from={"States": "X"},
    tags={Tag.FRESH},
    internal=True,
)
def rnn_layer_forward(
    x: Ragged, tensors: Tensors, *, layer: Primitive, settings: Settings, wanted: Sequence[int]
) -> tuple[list[Tensor], Tensor]:
    """Gates is what a kernel keeps for its backward pass, and is otherwise empty.

    `wanted` numbers the inputs that need a gradient, from 0 for X.
    """
    return _states(layer, x, tensors, settings), x.rows.new_empty(len(settings), 0, 0)


@operator(
    "Grad, X, Tensors, States, Gates -> Grads",
    infer=lambda grad, x, tensors, *, wanted: [[x, *tensors][index] for index in wanted],
    lod_from="Gates",
    no_grad=True,
    tags={Tag.FRESH},
    internal=True,
)
def rnn_layer_backward(
    grad: Tensor,
    x: Ragged,
    tensors: Tensors,
    states: list[Tensor],
    gates: Tensor,
    *,
    layer: Primitive,
    settings: Settings,
    wanted: Sequence[int],
) -> list[Tensor]:
    """The gradient of each wanted input. None comes back through an LSTM's cells."""
    given: list[Any] = [x.rows, *tensors]

    def hidden(*sources: Tensor) -> Tensor:
        rows, *others = (dict(enumerate(given)) | dict(zip(wanted, sources))).values()
        return _states(layer, Ragged(rows, x.lod), others, settings)[0]

    return recomputed_gradients(hidden, [given[index] for index in wanted], grad)


@rnn_layer_forward.vjp
def _layer_vjp(grad: Any, x: Any, tensors: Any, out: Any, **attrs: Any) -> Any:
    found = dict(
        zip(attrs["wanted"], bind(rnn_layer_backward, grad[0][0], x, tensors, *out, **attrs))
    )
    return found.get(0), [found.get(1 + index) for index in range(len(tensors))]


@operator(
    "Table, W, Bias -> Out",
    infer=lambda table, weight: table.with_shape(table.shape[0], weight.shape[1]),
    tags={Tag.FRESH},
    internal=True,
)
def project_table(
    table: Tensor, weight: Tensor, bias: Tensor | None, *, padding_idx: int
) -> Tensor:
    """What a `linear` makes of each row that a lookup can give."""
    rows = linear(table, weight, bias)
    if 0 <= padding_idx < len(table):
        rows[padding_idx] = linear(torch.zeros_like(table[:1]), weight, bias)[0]
    return rows


def _embedded_shape(
    table: VarSpec, ids: VarSpec, tensors: list[VarSpec], *, layer: Primitive, settings: Settings
) -> list[VarSpec]:
    rows = table.with_shape(ids.shape[0], table.shape[1])
    return _forward_shape(rows, tensors, layer=layer, settings=settings)[0]


@operator(
    "W, Ids, Tensors, Projected -> States",
    infer=_embedded_shape,
    lod_from="Ids",
    no_grad=True,
    weights=["Tensors"],
    internal=True,
)
def embedded_rnn_layer(
    table: Tensor,
    ids: Ragged,
    tensors: Tensors,
    projected: list[Tensor],
    *,
    layer: Primitive,
    settings: Settings,
    padding_idx: int,
) -> list[Tensor]:
    """A layer on the rows of a `lookup_table`. Projected has each direction's `project_table`."""
    rows = lookup_table(table, ids.rows, padding_idx=padding_idx)
    return _states(layer, Ragged(rows, ids.lod), tensors, settings)
