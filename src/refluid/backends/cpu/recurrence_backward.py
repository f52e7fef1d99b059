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
from refluid.backends.cpu.matmul import PACK, blocks, matmul_calls
from refluid.backends.cpu.recurrence import Layer, planes
from refluid.backends.cpu.reductions import SUMS, sum_chains
from refluid.ops.rnn.directions import TENSOR_FIELDS, Direction

_ADD_ROWS, _OF_ROWS = NativeRoutine("tables.add_rows"), NativeRoutine("gate_gradients.of_rows")
# Threads share the rows if each has so many, and a direction's weights stay in the cache.
_FEWEST_ROWS, _MOST_WEIGHTS = 192, 5 * 2**15


class _Steps(NamedTuple):
    """What going back through a direction's time steps gives."""

    d_gates: int
    d_biases: Any  # a row for each range of sequences
    d_h0: Any
    d_c0: Any
    factors: Any  # side by side, what each matrix of the weight was multiplied by


class _Matmuls(NamedTuple):
    """What a direction's matmuls read, and the gradients that they fill unless those are None."""

    steps: _Steps
    d_projected: int
    input_weight: Any
    d_weight: Any
    d_input_weight: Any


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
    recorder, (rows, depth), count = layer.recorder, x.shape, len(layer.directions)
    d_gates = gates if recorder.owns(gates) else recorder.empty(*gates.shape)
    steps = _through_steps(layer, states, gates, grad, d_gates)
    d_projected = d_gates if index is None else _summed_by_index(layer, d_gates, index, rows)
    grads: list[Any] = [None]
    matmuls, sums = list[_Matmuls](), list[bytes]()
    for direction, own, d_rows in zip(layer.directions, steps, planes(d_projected)):
        wanted = needed[len(grads) :][:TENSOR_FIELDS]
        grads += (found := _new_gradients(layer, direction, own, wanted, sums))
        matmuls.append(_Matmuls(own, d_rows, direction.input_weight, found[0], found[4]))
    d_x = None
    if needed[0] and layer.directions[0].input_weight is not None:
        grads[0] = d_x = recorder.empty(rows, depth)
    elif needed[0] and count == 1:
        grads[0] = d_projected.reshape(rows, depth)
    elif needed[0]:
        grads[0] = recorder.empty(rows, depth)
        sums += sum_chains(address(grads[0]), address(d_projected), 1, count, rows * depth, 1)
    threads = threads_for(gates.numel() * max(depth, layer.size))
    weights = layer.width * (layer.size + depth * (matmuls[0].input_weight is not None))
    if weights <= _MOST_WEIGHTS and rows >= threads * _FEWEST_ROWS:
        chains = _by_rows(layer, x, d_x, matmuls, threads) + sums
    else:
        chains = _by_blocks(layer, x, d_x, matmuls, threads) + sums
    if chains:
        recorder.launch(chains if threads > 1 else [b"".join(chains)])
    return grads


def _through_steps(
    layer: Layer, states: Sequence[Any], gates: Any, grad: Any, d_gates: Any
) -> list[_Steps]:
    size, width, level, empty = layer.size, layer.width, layer.level, layer.recorder.empty
    chains, results = [], []
    for way, arguments in enumerate(layer.step_arguments(transposed=True)):
        direction, column, start = layer.directions[way], way * size, way * level.total * width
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


def _new_gradients(
    layer: Layer, direction: Direction, steps: _Steps, wanted: Sequence[bool], sums: list[bytes]
) -> list[Any]:
    """One for each of a direction's tensors. It adds the calls that fill the biases' to `sums`."""
    grads = [None, None, steps.d_h0, steps.d_c0, None, None]
    for place in 0, 1, 4, 5:
        if wanted[place]:
            grads[place] = layer.recorder.empty(*direction.tensors[place].shape)
    for bias in grads[1], grads[5]:
        if bias is not None:
            places = address(bias), address(steps.d_biases)
            sums.append(SUMS.call(0, 1, 0, bias.numel(), *places, *steps.d_biases.shape, 1))
    return grads


def _by_rows(layer: Layer, x: Any, d_x: Any, matmuls: list[_Matmuls], threads: int) -> list[bytes]:
    """Have each thread read its rows once for all matmuls. It gives chains that add the shares."""
    recorder, size, width, (rows, depth) = layer.recorder, layer.size, layer.width, x.shape
    chains, packs, sums = [b""] * threads, [], []

    def shares(grad: Any) -> list[int]:
        if grad is None or threads == 1:
            return [address(grad)] * threads
        partial = recorder.empty(threads, *grad.shape)
        sums.extend(sum_chains(address(grad), address(partial), 1, threads, grad.numel(), 1))
        return planes(partial)

    for way, each in enumerate(matmuls):
        panels = 0
        if d_x is not None:
            panels = address(recorder.empty(width, padded(depth)))
            packs.append(PACK.call(panels, address(each.input_weight), 1, width, width, depth))
        for_x = panels, address(d_x), address(d_x) if way else 0
        factors = address(each.steps.factors), size, layer.cell.blocks[0] * size
        spans = even_spans(rows, threads), even_spans(layer.level.total, threads)
        parts = zip(*spans, shares(each.d_input_weight), shares(each.d_weight))
        for thread, (span, step_span, d_input_weight, d_weight) in enumerate(parts):
            projection = *span, each.d_projected, width, address(x), depth, d_input_weight
            if each.d_projected == each.steps.d_gates:
                chains[thread] += _OF_ROWS.call(*projection, *factors, d_weight, *for_x)
            else:
                recurrence = *step_span, each.steps.d_gates, width, 0, 0, 0, *factors, d_weight
                chains[thread] += _OF_ROWS.call(*projection, *factors, 0, *for_x)
                chains[thread] += _OF_ROWS.call(*recurrence, 0, 0, 0)
    if packs:
        recorder.launch(packs)
    recorder.launch(chains)
    return sums


def _by_blocks(
    layer: Layer, x: Any, d_x: Any, matmuls: list[_Matmuls], threads: int
) -> list[bytes]:
    """Chains that each fill blocks of the results."""
    size, width, (rows, depth) = layer.size, layer.width, x.shape
    parts, shares = -(-threads // len(matmuls)), list[list[bytes]]()
    for each in matmuls:
        # Each result with its shape, the address and stride of its transposed left factor, and
        # the right one's address and rows.
        products, column = [], 0
        if each.d_input_weight is not None:
            out = address(each.d_input_weight)
            products.append((out, depth, width, address(x), depth, each.d_projected, rows))
        for block, gates in enumerate(() if each.d_weight is None else layer.cell.blocks):
            out, factors = address(each.d_weight, size * column), each.steps.factors
            left = address(factors, block * size), factors.shape[1]
            right = each.steps.d_gates + column * FLOAT_BYTES, len(factors)
            products.append((out, size, gates * size, *left, *right))
            column += gates * size
        chains = [b""] * parts
        for out, tall, wide, a, a_row, b, count in products:
            given = (out, wide), (a, 1, a_row), (b, width, 1), count
            for part, call in enumerate(matmul_calls(blocks(tall, wide, parts), *given)):
                chains[part] += call
        shares += ([chain] for chain in chains)
    if d_x is not None:
        # These come last in each thread's share, in smaller parts, so that all finish together.
        spans = [
            (top, end - top, 0, depth) for top, end in even_spans(rows, min(2 * threads, rows))
        ]
        target, terms = (address(d_x), depth), []
        for way, each in enumerate(matmuls):
            factors = (each.d_projected, width, 1), (address(each.input_weight), 1, width)
            terms.append(matmul_calls(spans, target, *factors, width, target if way else (0, 0)))
        for part, calls in enumerate(zip(*terms)):
            shares[part % len(shares)].append(b"".join(calls))
    return [chain for share in shares for chain in share]
