"""An LSTM as in `lstm.py`, whose `size` hidden values are projected to `narrow` ones."""

from refluid.backends.cpu.jit.launch import ROW_TILE
from refluid.backends.cpu.jit.toolchain import Floats, Words, routine
from refluid.backends.cpu.jit.vectors import LANES, load, null, store
from refluid.backends.cpu.routines.functions import (
    activate,
    activation_gradient,
    add_to,
    clear,
    copy,
    padded,
)
from refluid.backends.cpu.routines.lstm_cell import (
    clip,
    clip_gradient,
    load_gates,
    prefetch_gates,
    step,
    step_back,
    store_gates,
)
from refluid.backends.cpu.routines.matmul import apply_weight
from refluid.backends.cpu.routines.tiles import (
    finish_states,
    line_up,
    longest,
    row_of,
    running,
    start_states,
    state_before,
    tile_memory,
)


@routine
def forward(
    scratch: Floats,
    offsets: Words,
    order: Words,
    first: int,
    last: int,
    size: int,
    narrow: int,
    reverse: int,
    peepholes: int,
    cell_activation: int,
    activation: int,
    out_activation: int,
    cell_clip: float,
    out_clip: float,
    panels: Floats,
    projection: Floats,
    bias: Floats,
    h0: Floats,
    c0: Floats,
    out: Floats,
    cell: Floats,
    gates: Floats,
    x: Floats,
) -> None:
    """Fill `out` and `cell`, and `gates` unless it is null."""
    lanes, states = tile_memory(scratch)
    span = padded(max(size, narrow))
    stride, options = 7 * span, (cell_activation, activation, cell_clip)
    memories, hiddens, sums = states + span, states + 2 * span, states + 3 * span
    for start in range(first, last, ROW_TILE):
        count = min(ROW_TILE, last - start)
        line_up(lanes, offsets, order + start, count, reverse)
        start_states(lanes, count, states, stride, h0, narrow)
        start_states(lanes, count, memories, stride, c0, size)
        for time in range(longest(lanes)):
            count = running(lanes, count, time)
            apply_weight(scratch, sums, states, stride, panels, bias, 0, count, narrow, 4 * size)
            for lane in range(count):
                row, ahead = row_of(lanes, lane, time), row_of(lanes, lane, time + 1)
                for j in range(0, size, LANES):
                    n, own, at = size - j, lane * stride + j, row * 4 * size + j
                    given, summed = load_gates(x + at, size, n), load_gates(sums + own, size, n)
                    peeps = bias + (4 * size + j) if peepholes else null()
                    memory = load(memories + own, n)
                    made, memory, state = step(given, summed, memory, peeps, size, n, options)
                    store(hiddens + own, state, LANES)
                    store(memories + own, memory, LANES)
                    store(cell + (row * size + j), memory, n)
                    if gates:
                        store_gates(gates + at, size, made, n)
                        prefetch_gates(gates + (ahead * 4 * size + j), size)
                    prefetch_gates(x + (ahead * 4 * size + j), size)
            apply_weight(
                scratch, states, hiddens, stride, projection, null(), 0, count, size, narrow
            )
            for lane in range(count):
                row = row_of(lanes, lane, time)
                for j in range(0, narrow, LANES):
                    n, own = narrow - j, states + (lane * stride + j)
                    state = clip(activate(load(own, n), out_activation), out_clip)
                    store(own, state, n)
                    store(out + (row * narrow + j), state, n)


@routine
def backward(
    scratch: Floats,
    offsets: Words,
    order: Words,
    first: int,
    last: int,
    size: int,
    narrow: int,
    reverse: int,
    peepholes: int,
    cell_activation: int,
    activation: int,
    out_activation: int,
    cell_clip: float,
    out_clip: float,
    panels: Floats,
    projection: Floats,
    bias: Floats,
    h0: Floats,
    c0: Floats,
    out: Floats,
    cell: Floats,
    gates: Floats,
    d_out: Floats,
    d_gates: Floats,
    d_projected: Floats,
    d_h0: Floats,
    d_c0: Floats,
    factors: Floats,
    hiddens: Floats,
    d_bias: Floats,
) -> None:
    """Fill the `d_` outputs. Both weights are transposed.

    `factors` gets what the weight was multiplied by, and `hiddens` what the projection was.
    """
    lanes, zeros = tile_memory(scratch)
    span = padded(max(size, narrow))
    stride, options, d_states = 7 * span, (cell_activation, activation, cell_clip), zeros + span
    d_memories, d_hiddens, d_sums = d_states + span, d_states + 2 * span, d_states + 3 * span
    clear(zeros, span)
    clear(d_bias, 7 * size)
    for start in range(first, last, ROW_TILE):
        width = min(ROW_TILE, last - start)
        line_up(lanes, offsets, order + start, width, reverse)
        clear(d_states, width * stride)
        for time in range(longest(lanes) - 1, -1, -1):
            count = running(lanes, width, time)
            for lane in range(count):
                at = row_of(lanes, lane, time) * narrow
                old_state = state_before(lanes, lane, time, out, narrow, h0, narrow, zeros)
                copy(factors + at, old_state, narrow)
                for j in range(0, narrow, LANES):
                    n, own = narrow - j, d_states + (lane * stride + j)
                    state = load(out + (at + j), n)
                    grad = clip_gradient(load(own, n) + load(d_out + (at + j), n), state, out_clip)
                    grad = activation_gradient(grad, state, out_activation)
                    store(own, grad, n)
                    store(d_projected + (at + j), grad, n)
            apply_weight(
                scratch, d_hiddens, d_states, stride, projection, zeros, 0, count, narrow, size
            )
            for lane in range(count):
                row, ahead = row_of(lanes, lane, time), row_of(lanes, lane, time - 1)
                old_memory = state_before(lanes, lane, time, cell, size, c0, size, zeros)
                for j in range(0, size, LANES):
                    n, own, at = size - j, lane * stride + j, row * 4 * size + j
                    d_made, d_memory, state = step_back(
                        load_gates(gates + at, size, n),
                        load(old_memory + j, n),
                        load(cell + (row * size + j), n),
                        load(d_hiddens + own, n),
                        load(d_memories + own, n),
                        bias + (4 * size + j) if peepholes else null(),
                        d_bias + (4 * size + j),
                        size,
                        n,
                        options,
                    )
                    store(d_memories + own, d_memory, LANES)
                    store(hiddens + (row * size + j), state, n)
                    store_gates(d_sums + own, size, d_made, n)
                    store_gates(d_gates + at, size, d_made, n)
                    prefetch_gates(gates + (ahead * 4 * size + j), size)
                    prefetch_gates(d_gates + (ahead * 4 * size + j), size)
                add_to(d_bias, d_sums + lane * stride, 4 * size)
            apply_weight(
                scratch, d_states, d_sums, stride, panels, zeros, 0, count, 4 * size, narrow
            )
        finish_states(lanes, width, d_states, stride, d_h0, narrow)
        finish_states(lanes, width, d_memories, stride, d_c0, size)
