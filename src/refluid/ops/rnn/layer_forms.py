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


def _state_shapes(
    x: VarSpec, rows: VarSpec, tensors: list[VarSpec], *, layer: Primitive, settings: Settings
) -> list[VarSpec]:
    """The states have the dtype of `x`, and as many rows as `rows`."""
    return [layer_shape(x.with_shape(rows.shape[0]), tensors[: len(settings)])] * len(layer.outputs)


def _forward_shape(*given: Any, layer: Primitive, settings: Settings) -> tuple[Any, VarSpec]:
    states = _state_shapes(*given, layer=layer, settings=settings)
    return states, states[0].with_shape(len(settings), -1, -1)


@operator(
    "X, Sequences, Tensors -> States, Gates",
    infer=_forward_shape,
    lod_from={"States": "Sequences"},
    no_grad=["Sequences"],
    tags={Tag.FRESH},
    internal=True,
)
def rnn_layer_forward(
    x: Tensor,
    sequences: Ragged,
    tensors: Tensors,
    *,
    layer: Primitive,
    settings: Settings,
    wanted: Sequence[int],
) -> tuple[list[Tensor], Tensor]:
    """Gates is what a kernel keeps for its backward pass, and is otherwise empty.

    Sequences is X again, or the Index of `unique_ids`, by which the rows are picked from X.
    `wanted` numbers the inputs that need a gradient: 0 for X, and from 1 for Tensors.
    """
    if not sequences.rows.is_floating_point():
        x = x.index_select(0, sequences.rows)
    states = _states(layer, Ragged(x, sequences.lod), tensors, settings)
    return states, x.new_empty(len(settings), 0, 0)


@operator(
    "Grad, X, Sequences, Tensors, States, Gates -> Grads",
    infer=lambda grad, x, sequences, tensors, *, wanted: [[x, *tensors][i] for i in wanted],
    lod_from="Gates",
    no_grad=True,
    tags={Tag.FRESH},
    internal=True,
)
def rnn_layer_backward(
    grad: Tensor,
    x: Tensor,
    sequences: Ragged,
    tensors: Tensors,
    states: list[Tensor],
    gates: Tensor,
    *,
    layer: Primitive,
    settings: Settings,
    wanted: Sequence[int],
) -> list[Tensor]:
    """The gradient of each wanted input. None comes back through an LSTM's cells."""
    given: list[Any] = [x, *tensors]

    def hidden(*sources: Tensor) -> Tensor:
        rows, *others = (dict(enumerate(given)) | dict(zip(wanted, sources))).values()
        attrs: dict[str, Any] = {"layer": layer, "settings": settings, "wanted": wanted}
        return rnn_layer_forward(rows, sequences, others, **attrs)[0][0]

    return recomputed_gradients(hidden, [given[index] for index in wanted], grad)


@rnn_layer_forward.vjp
def _layer_vjp(grad: Any, x: Any, sequences: Any, tensors: Any, out: Any, **attrs: Any) -> Any:
    grads = bind(rnn_layer_backward, grad[0][0], x, sequences, tensors, *out, **attrs)
    found = dict(zip(attrs["wanted"], grads))
    return found.get(0), None, [found.get(1 + index) for index in range(len(tensors))]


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


@operator(
    "W, Ids, Tensors, Projected -> States",
    infer=_state_shapes,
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
