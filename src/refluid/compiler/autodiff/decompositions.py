"""Steps of cells in terms of the operators that a scan can record and differentiate."""

from collections.abc import Callable, Sequence
from typing import Any

from refluid.compiler.graph import Value
from refluid.core.interpreter import bind
from refluid.core.primitive import REGISTRY, Primitive
from refluid.ops.autodiff.tape import detach
from refluid.ops.math.activations import tanh
from refluid.ops.math.basic import assign, scale, sum_
from refluid.ops.math.elementwise import elementwise_mul, elementwise_sub
from refluid.ops.math.linear import fc
from refluid.ops.rnn.cells import gru_matrices, gru_unit, lstm_unit
from refluid.ops.sequence.row_attention import attend
from refluid.ops.tensor.creation import fill_constant
from refluid.ops.tensor.joining import concat, split

sigmoid = REGISTRY["sigmoid"]
_BY_CODE = assign, sigmoid, tanh, REGISTRY["relu"]


def _fixed_parts(matrix: Value, axis: int, *sizes: int) -> list[Any]:
    """The parts of a parameter, which has no LoD to leave their heights open."""
    parts = bind(split, matrix, sections=sizes, axis=axis)
    for part, size in zip(parts, sizes):
        part.spec = part.spec.with_shape(matrix.spec.shape[0] if axis else size, part.spec.shape[1])
    return parts


def _gru_unit(
    x: Value,
    hidden: Value,
    weight: Value,
    bias: Value | None,
    *,
    activation: int,
    gate_activation: int,
    origin_mode: bool,
) -> Sequence[Value]:
    def layer(index: int, state: Value, code: int) -> Value:
        term = bind(fc, state, weights[index], biases[index])
        return bind(_BY_CODE[code], bind(sum_, [terms[index], term]))

    size, weights = hidden.spec.shape[1], bind(gru_matrices, weight)
    terms = bind(split, x, sections=(2 * size, size), axis=1)
    biases = _fixed_parts(bias, 1, 2 * size, size) if bias else [None, None]
    update, reset = bind(split, layer(0, hidden, gate_activation), num=2, axis=1)
    candidate = layer(1, remembered := bind(elementwise_mul, reset, hidden), activation)
    start, end = (candidate, hidden) if origin_mode else (hidden, candidate)
    new = bind(sum_, [start, bind(elementwise_mul, update, bind(elementwise_sub, end, start))])
    joined = bind(concat, [update, reset, candidate], axis=1)
    return bind(detach, joined), bind(detach, remembered), new


def _lstm_unit(x: Value, cell: Value, *, forget_bias: float) -> Sequence[Value]:
    write, keep, show, candidate = bind(split, x, num=4, axis=1)
    keep = bind(scale, keep, bias=forget_bias) if forget_bias else keep
    kept = bind(elementwise_mul, bind(sigmoid, keep), cell)
    cell = bind(sum_, [kept, bind(elementwise_mul, bind(sigmoid, write), bind(tanh, candidate))])
    return cell, bind(elementwise_mul, bind(sigmoid, show), bind(tanh, cell))


# For each operator: the inputs that have rows, and what binds its results.
DECOMPOSITIONS: dict[Primitive, tuple[list[str], Callable[..., Sequence[Value]]]] = {
    gru_unit: (["Input", "HiddenPrev"], _gru_unit),
    lstm_unit: (["X", "C_prev"], _lstm_unit),
}


def attend_by_concat(
    query: Value, spans: Value, keys: Value, values: Value, weight: Value, bias: Value | None
) -> Value:
    """Scores of `tanh(concat([key, query]) @ weight + bias)` are additive ones of width 1."""
    of_keys, of_query = _fixed_parts(weight, 0, keys.spec.shape[1], query.spec.shape[1])
    one = bind(fill_constant, shape=(1, 1), dtype=weight.spec.dtype, value=1.0)
    return bind(
        attend, bind(fc, query, of_query), spans, bind(fc, keys, of_keys, bias), values, one
    )
