"""The backward pass of a GRU or an LSTM layer, on tensors or on Refs.

One launch goes back through the time steps, and the next finds the other gradients by matmuls.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from refluid.backends.cpu.jit.launch import (
    FLOAT_BYTES,
    NativeRoutine,
    address,
    even_spans,
    padded,
    threads_for,
)
from refluid.backends.cpu.matmul import Rows, blocks, matmul_calls
from refluid.backends.cpu.recurrence import Layer, planes
from refluid.backends.cpu.reductions import SUMS, sum_chains
from refluid.ops.rnn.directions import Direction

_ADD_ROWS = NativeRoutine("tables.add_rows")


class _Steps(NamedTuple):
    """What going back through a direction's time steps gives."""

    d_gates: int
    d_biases: Any  # a row for each range of sequences
    d_h0: Any
    d_c0: Any
    factors: Any  # side by side, what each matrix of the weight was multiplied by


def layer_gradients(
    layer: Layer,
    x: Any,
    states: Sequence[Any],
    gates: Any,
    grad: Any,
    needed: Sequence[bool],
    index: Any = None,
) -> list[Any]:
    """The gradients of `x` and then of each direction's tensors, or None where not `needed`."""
    recorder, count = layer.recorder, len(layer.directions)
    d_gates = gates if recorder.owns(gates) else recorder.empty(*gates.shape)
    steps = _through_steps(layer, states, gates, grad, d_gates)
    threads = threads_for(gates.numel() * max(x.shape[1], layer.size))
    d_projected = d_gates if index is None else _summed_by_index(layer, d_gates, index, len(x))
    grads: list[Any] = [None]
    shares: list[list[bytes]] = []
    for direction, own, d_rows in zip(layer.directions, steps, planes(d_projected)):
        wanted, chains = needed[len(grads) :], [b""] * -(-threads // count)
        grads += _parameter_gradients(layer, x, d_rows, direction, own, wanted, chains)
        shares += ([chain] for chain in chains)
    if needed[0]:
        grads[0], chains = _input_gradient(layer, x, d_projected, 2 * len(shares))
        # These come last in each thread's share, in smaller parts, so that all finish together.
        for part, chain in enumerate(chains):
            shares[part % len(shares)].append(chain)
    chains = [chain for share in shares for chain in share]
    recorder.launch(chains if threads > 1 else [b"".join(chains)])
    return grads


def _through_steps(
    layer: Layer, states: Sequence[Any], gates: Any, grad: Any, d_gates: Any
) -> list[_Steps]:
    size, width, level, empty = layer.size, layer.width, layer.level, layer.recorder.empty
    chains, results = [], []
    for index, arguments in enumerate(layer.step_arguments(transposed=True)):
        direction, column, start = (
            layer.directions[index],
            index * size,
            index * level.total * width,
        )
        steps = _Steps(
            address(d_gates, start),
            empty(len(layer.ranges), padded(2 * width)),
            None if direction.h0 is None else empty(level.count, size),
            None if direction.c0 is None else empty(level.count, size),
            empty(level.total, len(layer.cell.blocks) * size),
        )
        given = [address(states[0], column), address(states[-1], column), grad.shape[1]]
        given += address(gates, start), address(grad, column), steps.d_gates
        for part, span in enumerate(layer.ranges):
            found = address(steps.d_biases, part * padded(2 * width)), *map(address, steps[2:])
            chains.append(layer.cell.backward.call(*span, size, *arguments, *given, *found))
        results.append(steps)
    layer.recorder.launch(chains, layer.scratch)
    return results


def _summed_by_index(layer: Layer, d_gates: Any, index: Any, height: int) -> Any:
    count, rows, width = d_gates.shape
    sums = layer.recorder.empty(count, height, width)
    columns = [block[2:] for block in blocks(1, width, len(layer.ranges))]
    chains = [
        _ADD_ROWS.call(*span, address(index), rows, source, target, width)
        for source, target in zip(planes(d_gates), planes(sums))
        for span in columns
    ]
    layer.recorder.launch(chains)
    return sums


def _parameter_gradients(
    layer: Layer,
    x: Any,
    d_projected: int,
    direction: Direction,
    steps: _Steps,
    needed: Sequence[bool],
    chains: list[bytes],
) -> list[Any]:
    """The gradients of a direction's tensors, in their order. It adds their calls to `chains`."""
    size, width, depth, empty = layer.size, layer.width, x.shape[1], layer.recorder.empty

    def multiply_transposed(out: int, tall: int, wide: int, a: Rows, b: int, rows: int) -> None:
        factors = (a[0], 1, a[1]), (b, width, 1)
        calls = matmul_calls(blocks(tall, wide, len(chains)), (out, wide), *factors, rows)
        for index, call in enumerate(calls):
            chains[index] += call

    def of_bias(bias: Any) -> Any:
        out, partial = empty(*bias.shape), steps.d_biases
        places = out.data_ptr(), partial.data_ptr()
        chains[-1] += SUMS.call(0, 1, 0, bias.numel(), *places, *partial.shape, 1)
        return out

    d_weight = d_input_weight = None
    if needed[4]:
        d_input_weight = empty(depth, width)
        out = d_input_weight.data_ptr()
        multiply_transposed(out, depth, width, (x.data_ptr(), depth), d_projected, len(x))
    if needed[0]:
        d_weight, column = empty(size, width), 0
        for index, gates in enumerate(layer.cell.blocks):
            factor = address(steps.factors, index * size), steps.factors.shape[1]
            out, d_gates = address(d_weight, size * column), steps.d_gates + column * FLOAT_BYTES
            multiply_transposed(out, size, gates * size, factor, d_gates, layer.level.total)
            column += gates * size
    d_bias = of_bias(direction.bias) if needed[1] else None
    d_input_bias = of_bias(direction.input_bias) if needed[5] else None
    return [d_weight, d_bias, steps.d_h0, steps.d_c0, d_input_weight, d_input_bias]


def _input_gradient(layer: Layer, x: Any, d_projected: Any, parts: int) -> tuple[Any, list[bytes]]:
    """It, and the chains that will fill it."""
    (rows, depth), (count, _, width) = x.shape, d_projected.shape
    projects = layer.directions[0].input_weight is not None
    if not projects and count == 1:
        return d_projected.reshape(rows, depth), []
    d_x = layer.recorder.empty(rows, depth)
    if not projects:
        return d_x, sum_chains(d_x.data_ptr(), d_projected.data_ptr(), 1, count, rows * depth, 1)
    spans = [(top, end - top, 0, depth) for top, end in even_spans(rows, min(parts, rows))]
    out, terms = (d_x.data_ptr(), depth), []
    for way, (direction, d_rows) in enumerate(zip(layer.directions, planes(d_projected))):
        factors = (d_rows, width, 1), (address(direction.input_weight), 1, width)
        terms.append(matmul_calls(spans, out, *factors, width, out if way else (0, 0)))
    return d_x, list(map(b"".join, zip(*terms)))
