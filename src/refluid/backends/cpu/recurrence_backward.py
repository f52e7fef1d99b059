"""The backward pass of a GRU or an LSTM layer, on tensors or on Refs.

One launch goes back through the time steps, and the next finds the other gradients by matmuls.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from refluid.backends.cpu.jit.launch import address, even_spans, padded, threads_for
from refluid.backends.cpu.matmul import blocks, matmul_calls
from refluid.backends.cpu.recurrence import Layer
from refluid.backends.cpu.reductions import SUMS, sum_chains
from refluid.ops.rnn.directions import TENSOR_FIELDS, Direction


class _Steps(NamedTuple):
    """What going back through a direction's time steps gives."""

    d_gates: int
    d_biases: Any  # a row for each range of sequences
    d_h0: Any
    d_c0: Any
    factors: Any  # side by side, what each matrix of the weight was multiplied by


def layer_gradients(
    layer: Layer, x: Any, states: Sequence[Any], gates: Any, grad: Any, needed: Sequence[bool]
) -> list[Any]:
    """The gradients of `x` and then of each direction's tensors, or None where not `needed`."""
    recorder, count = layer.recorder, len(layer.directions)
    d_gates = gates if recorder.owns(gates) else recorder.empty(*gates.shape)
    steps = _through_steps(layer, states, gates, grad, d_gates)
    threads = threads_for(gates.numel() * max(x.shape[1], layer.size))
    grads: list[Any] = [None]
    shares: list[list[bytes]] = []
    for index, (direction, own) in enumerate(zip(layer.directions, steps)):
        wanted, chains = needed[1 + index * TENSOR_FIELDS :], [b""] * -(-threads // count)
        grads += _parameter_gradients(layer, x, direction, own, wanted, chains)
        shares += ([chain] for chain in chains)
    if needed[0]:
        grads[0], chains = _input_gradient(layer, x, d_gates, steps, 2 * len(shares))
        # These come last in each thread's share, in smaller parts, so that all finish together.
        for index, chain in enumerate(chains):
            shares[index % len(shares)].append(chain)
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
            call = layer.cell.backward.call(level.address, *span, size, *arguments, *given, *found)
            chains.append(call)
        results.append(steps)
    layer.recorder.launch(chains, layer.scratch)
    return results


def _parameter_gradients(
    layer: Layer,
    x: Any,
    direction: Direction,
    steps: _Steps,
    needed: Sequence[bool],
    chains: list[bytes],
) -> list[Any]:
    """The gradients of a direction's tensors, in their order. It adds their calls to `chains`."""
    size, width, (rows, depth), empty = layer.size, layer.width, x.shape, layer.recorder.empty

    def multiply_transposed(out: int, tall: int, wide: int, left: Sequence[int], at: int) -> None:
        factors = (left[0], 1, left[1]), (steps.d_gates + at * x.dtype.itemsize, width, 1)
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
        multiply_transposed(d_input_weight.data_ptr(), depth, width, (x.data_ptr(), depth), 0)
    if needed[0]:
        d_weight, column = empty(size, width), 0
        for index, gates in enumerate(layer.cell.blocks):
            factor = address(steps.factors, index * size), steps.factors.shape[1]
            out = address(d_weight, size * column)
            multiply_transposed(out, size, gates * size, factor, column)
            column += gates * size
    d_bias = of_bias(direction.bias) if needed[1] else None
    d_input_bias = of_bias(direction.input_bias) if needed[5] else None
    return [d_weight, d_bias, steps.d_h0, steps.d_c0, d_input_weight, d_input_bias]


def _input_gradient(
    layer: Layer, x: Any, d_gates: Any, steps: Sequence[_Steps], parts: int
) -> tuple[Any, list[bytes]]:
    """It, and the chains that will fill it."""
    (rows, depth), width = x.shape, layer.width
    projects = layer.directions[0].input_weight is not None
    if not projects and len(steps) == 1:
        return d_gates.reshape(rows, depth), []
    d_x = layer.recorder.empty(rows, depth)
    if not projects:
        return d_x, sum_chains(d_x.data_ptr(), d_gates.data_ptr(), 1, len(steps), rows * depth, 1)
    spans = [(top, end - top, 0, depth) for top, end in even_spans(rows, min(parts, rows))]
    out, terms = (d_x.data_ptr(), depth), []
    for index, (direction, own) in enumerate(zip(layer.directions, steps)):
        factors = (own.d_gates, width, 1), (address(direction.input_weight), 1, width)
        terms.append(matmul_calls(spans, out, *factors, width, out if index else (0, 0)))
    return d_x, list(map(b"".join, zip(*terms)))
