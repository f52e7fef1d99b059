"""An LSTM over the sequences from `first` to `last` in `order`, forward and backward.

The parameters are those of `cpu/recurrence.py`.
"""

from refluid.backends.cpu.jit.launch import ROW_TILE
from refluid.backends.cpu.jit.toolchain import Floats, Words, routine
from refluid.backends.cpu.jit.vectors import LANES, load, null, prefetch, store
from refluid.backends.cpu.routines.functions import add_to, clear, padded
from refluid.backends.cpu.routines.lstm_cell import (
    load_gates,
    prefetch_gates,
    step,
    step_back,
    store_gates,
)
from refluid.backends.cpu.routines.matmul import apply_weight
from refluid.backends.cpu.routines.tiles import (
    finish_states,
    input_row,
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
    x: Floats,
    ids: Words,
    gates: Floats,
    hidden: Floats,
    cell: Floats,
    out_row: int,
    size: int,
    reverse: int,
    peepholes: int,
    cell_activation: int,
    activation: int,
    panels: Floats,
    bias: Floats,
    h0: Floats,
    c0: Floats,
) -> None:
    """Fill `hidden` and `cell`, and `gates` unless it is null. It may be the same memory as `x`.

    With `ids`, `x` is a table from which they pick the rows.
    """
    lanes, states = tile_memory(scratch)
    span = padded(size)
    stride = 6 * span
    memories, sums = states + span, states + 2 * span
    for start in range(first, last, ROW_TILE):
        count = min(ROW_TILE, last - start)
        line_up(lanes, offsets, order + start, count, reverse)
        start_states(lanes, count, states, stride, h0, size)
        start_states(lanes, count, memories, stride, c0, size)
        for time in range(longest(lanes)):
            count = running(lanes, count, time)
            depth = size if time or h0 else 0  # A state of zeros adds nothing.
            apply_weight(scratch, sums, states, stride, panels, bias, 0, count, depth, 4 * size)
            for lane in range(count):
                row, ahead = row_of(lanes, lane, time), row_of(lanes, lane, time + 1)
                inputs = x + input_row(lanes, lane, time, ids) * 4 * size
                following = x + input_row(lanes, lane, time + 1, ids) * 4 * size
                for j in range(0, size, LANES):
                    n, own, at = size - j, lane * stride + j, row * 4 * size + j
                    given, summed = load_gates(inputs + j, size, n), load_gates(sums + own, size, n)
                    peeps = bias + (4 * size + j) if peepholes else null()
                    memory, options = load(memories + own, n), (cell_activation, activation, 0.0)
                    made, memory, state = step(given, summed, memory, peeps, size, n, options)
                    store(states + own, state, LANES)
                    store(memories + own, memory, LANES)
                    store(hidden + (row * out_row + j), state, n)
                    store(cell + (row * out_row + j), memory, n)
                    if gates:
                        store_gates(gates + at, size, made, n)
                        prefetch_gates(gates + (ahead * 4 * size + j), size)
                    prefetch_gates(following + j, size)
                    prefetch(hidden + (ahead * out_row + j))
                    prefetch(cell + (ahead * out_row + j))


@routine
def backward(
    scratch: Floats,
    offsets: Words,
    order: Words,
    first: int,
    last: int,
    size: int,
    reverse: int,
    peepholes: int,
    cell_activation: int,
    activation: int,
    panels: Floats,
    bias: Floats,
    h0: Floats,
    c0: Floats,
    hidden: Floats,
    cell: Floats,
    out_row: int,
    gates: Floats,
    d_hidden: Floats,
    d_gates: Floats,
    d_bias: Floats,
    d_h0: Floats,
    d_c0: Floats,
    factors: Floats,
) -> None:
    """Fill the `d_` outputs, and `factors` with what the weight was multiplied by.

    `d_gates` may be the same memory as `gates`.
    """
    lanes, zeros = tile_memory(scratch)
    span = padded(size)
    stride = 6 * span
    d_states = zeros + span
    d_memories, d_sums = d_states + span, d_states + 2 * span
    clear(zeros, span)
    clear(d_bias, 7 * size)
    for start in range(first, last, ROW_TILE):
        width = min(ROW_TILE, last - start)
        line_up(lanes, offsets, order + start, width, reverse)
        clear(d_states, width * stride)
        for time in range(longest(lanes) - 1, -1, -1):
            count = running(lanes, width, time)
            for lane in range(count):
                row, ahead = row_of(lanes, lane, time), row_of(lanes, lane, time - 1)
                old_state = state_before(lanes, lane, time, hidden, out_row, h0, size, zeros)
                old_memory = state_before(lanes, lane, time, cell, out_row, c0, size, zeros)
                for j in range(0, size, LANES):
                    n, own = size - j, lane * stride + j
                    at, out = row * 4 * size + j, row * out_row + j
                    d_made, d_memory, _ = step_back(
                        load_gates(gates + at, size, n),
                        load(old_memory + j, n),
                        load(cell + out, n),
                        load(d_states + own, n) + load(d_hidden + out, n),
                        load(d_memories + own, n),
                        bias + (4 * size + j) if peepholes else null(),
                        d_bias + (4 * size + j),
                        size,
                        n,
                        (cell_activation, activation, 0.0),
                    )
                    store(d_memories + own, d_memory, LANES)
                    store_gates(d_sums + own, size, d_made, n)
                    store_gates(d_gates + at, size, d_made, n)
                    store(factors + (row * size + j), load(old_state + j, n), n)
                    prefetch_gates(gates + (ahead * 4 * size + j), size)
                    prefetch_gates(d_gates + (ahead * 4 * size + j), size)
                    prefetch(factors + (ahead * size + j))
                    prefetch(d_hidden + (ahead * out_row + j))
                    prefetch(hidden + ((2 * ahead - row) * out_row + j))
                    prefetch(cell + ((2 * ahead - row) * out_row + j))
                add_to(d_bias, d_sums + lane * stride, 4 * size)
            apply_weight(scratch, d_states, d_sums, stride, panels, zeros, 0, count, 4 * size, size)
        finish_states(lanes, width, d_states, stride, d_h0, size)
        finish_states(lanes, width, d_memories, stride, d_c0, size)
