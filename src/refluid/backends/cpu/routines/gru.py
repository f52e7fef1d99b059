"""A GRU over the sequences from `first` to `last` in `order`, forward and backward.

The parameters are those of `cpu/recurrence.py`, which also serves the LSTM: the cell's
are unused here. A row of gates holds the update gate, the reset gate and the candidate.
"""

from refluid.backends.cpu.jit.launch import ROW_TILE
from refluid.backends.cpu.jit.toolchain import Floats, Words, routine
from refluid.backends.cpu.jit.vectors import LANES, load, prefetch, store
from refluid.backends.cpu.routines.functions import (
    activate,
    activation_gradient,
    add_to,
    clear,
    padded,
    sigmoid,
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
    origin_mode: int,
    cell_activation: int,
    activation: int,
    panels: Floats,
    bias: Floats,
    h0: Floats,
    c0: Floats,
) -> None:
    """Fill `hidden`, and `gates` unless it is null. It may be the same memory as `x`.

    With `ids`, `x` is a table from which they pick the rows.
    """
    lanes, states = tile_memory(scratch)
    span = padded(size)
    stride = 6 * span
    resets, updates = states + span, states + 2 * span
    candidates, sums = states + 3 * span, states + 4 * span
    candidate_panels = panels + size * padded(2 * size)
    candidate_bias = bias + 2 * size if bias else bias
    for start in range(first, last, ROW_TILE):
        count = min(ROW_TILE, last - start)
        line_up(lanes, offsets, order + start, count, reverse)
        start_states(lanes, count, states, stride, h0, size)
        for time in range(longest(lanes)):
            count = running(lanes, count, time)
            depth = size if time or h0 else 0  # A state of zeros adds nothing.
            apply_weight(scratch, sums, states, stride, panels, bias, 0, count, depth, 2 * size)
            for lane in range(count):
                row = row_of(lanes, lane, time)
                given = x + input_row(lanes, lane, time, ids) * 3 * size
                ahead = x + input_row(lanes, lane, time + 1, ids) * 3 * size
                for j in range(0, size, LANES):
                    n, own, at = size - j, lane * stride + j, row * 3 * size + j
                    update = load(sums + own, n) + load(given + j, n)
                    reset = load(sums + (own + size), n) + load(given + (size + j), n)
                    update, reset = sigmoid(update), sigmoid(reset)
                    store(updates + own, update, LANES)
                    store(resets + own, reset * load(states + own, LANES), LANES)
                    if gates:
                        store(gates + (at + size), reset, n)
                        prefetch(gates + (row_of(lanes, lane, time + 1) * 3 * size + size + j))
                    prefetch(ahead + j)
                    prefetch(ahead + (size + j))
            apply_weight(
                scratch,
                candidates,
                resets,
                stride,
                candidate_panels,
                candidate_bias,
                0,
                count,
                depth,
                size,
            )
            for lane in range(count):
                row = row_of(lanes, lane, time)
                given = x + (input_row(lanes, lane, time, ids) * 3 + 2) * size
                ahead = x + (input_row(lanes, lane, time + 1, ids) * 3 + 2) * size
                following = row_of(lanes, lane, time + 1)
                for j in range(0, size, LANES):
                    n, own, at = size - j, lane * stride + j, row * 3 * size + j
                    update = load(updates + own, LANES)
                    candidate = activate(load(candidates + own, n) + load(given + j, n), activation)
                    state = load(states + own, n)
                    if origin_mode:
                        state = candidate + update * (state - candidate)
                    else:
                        state = state + update * (candidate - state)
                    store(states + own, state, LANES)
                    store(hidden + (row * out_row + j), state, n)
                    prefetch(ahead + j)
                    prefetch(hidden + (following * out_row + j))
                    if gates:
                        store(gates + at, update, n)
                        store(gates + (at + 2 * size), candidate, n)
                        prefetch(gates + (following * 3 * size + j))
                        prefetch(gates + ((following * 3 + 2) * size + j))


@routine
def backward(
    scratch: Floats,
    offsets: Words,
    order: Words,
    first: int,
    last: int,
    size: int,
    reverse: int,
    origin_mode: int,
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
    """Fill the `d_` outputs, and `factors` with what each of the two weights was multiplied by.

    `d_gates` may be the same memory as `gates`.
    """
    lanes, zeros = tile_memory(scratch)
    span = padded(size)
    stride = 5 * span
    carried = zeros + span
    d_resets, d_sums, d_candidates = carried + span, carried + 2 * span, carried + 4 * span
    candidate_panels = panels + 2 * size * span
    clear(zeros, span)
    clear(d_bias, 3 * size)
    for start in range(first, last, ROW_TILE):
        width = min(ROW_TILE, last - start)
        line_up(lanes, offsets, order + start, width, reverse)
        clear(carried, width * stride)
        for time in range(longest(lanes) - 1, -1, -1):
            count = running(lanes, width, time)
            for lane in range(count):
                row, ahead = row_of(lanes, lane, time), row_of(lanes, lane, time - 1)
                before = state_before(lanes, lane, time, hidden, out_row, h0, size, zeros)
                for j in range(0, size, LANES):
                    n, own, at = size - j, lane * stride + j, row * 3 * size + j
                    update, candidate = load(gates + at, n), load(gates + (at + 2 * size), n)
                    d_state = load(carried + own, n) + load(d_hidden + (row * out_row + j), n)
                    change, share = candidate - load(before + j, n), update
                    if origin_mode:
                        change, share = 0.0 - change, 1.0 - update
                    d_update = d_state * change * update * (1.0 - update)
                    d_candidate = activation_gradient(d_state * share, candidate, activation)
                    store(carried + own, d_state * (1.0 - share), LANES)
                    store(d_sums + own, d_update, n)
                    store(d_candidates + own, d_candidate, LANES)
                    store(d_gates + at, d_update, n)
                    store(d_gates + (at + 2 * size), d_candidate, n)
                    prefetch(d_hidden + (ahead * out_row + j))
                    prefetch(hidden + ((2 * ahead - row) * out_row + j))
                    for gate in range(3):
                        prefetch(gates + ((ahead * 3 + gate) * size + j))
                        prefetch(d_gates + ((ahead * 3 + gate) * size + j))
            apply_weight(
                scratch,
                d_resets,
                d_candidates,
                stride,
                candidate_panels,
                zeros,
                0,
                count,
                size,
                size,
            )
            for lane in range(count):
                row, ahead = row_of(lanes, lane, time), row_of(lanes, lane, time - 1)
                before = state_before(lanes, lane, time, hidden, out_row, h0, size, zeros)
                for j in range(0, size, LANES):
                    n, own, at = size - j, lane * stride + j, row * 3 * size + size + j
                    reset, state = load(gates + at, n), load(before + j, n)
                    d_state = load(d_resets + own, n) * reset
                    d_reset = d_state * state * (1.0 - reset)
                    store(carried + own, load(carried + own, LANES) + d_state, LANES)
                    store(d_sums + (own + size), d_reset, n)
                    store(d_gates + at, d_reset, n)
                    store(factors + (row * 2 * size + j), state, n)
                    store(factors + (row * 2 * size + size + j), state * reset, n)
                    prefetch(factors + (ahead * 2 * size + j))
                    prefetch(factors + (ahead * 2 * size + size + j))
                add_to(d_bias, d_gates + row * 3 * size, 3 * size)
            apply_weight(
                scratch, carried, d_sums, stride, panels, carried, stride, count, 2 * size, size
            )
        finish_states(lanes, width, carried, stride, d_h0, size)
