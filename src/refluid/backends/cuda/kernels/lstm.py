"""The LSTM, a time step a tick. `recurrence` describes the grid and the arrays.

A row of gates is the candidate and the input, forget and output gates. In the bias, the three
gates' peepholes follow.
"""

import triton.language as tl

from refluid.backends.cuda.kernels.language import (
    Aligned,
    Pointer,
    activate,
    activation_vjp,
    kernel,
)
from refluid.backends.cuda.kernels.recurrence import matmul, own_matrix, sequence_group


@kernel
def forward(
    offsets: Pointer,
    order: Pointer,
    count: tl.int64,
    reverse: tl.int64,
    first: tl.int64,
    last: tl.int64,
    x: Pointer,
    weight: Aligned,
    bias: Pointer,
    h0: Pointer,
    c0: Pointer,
    gates: Pointer,
    hidden: Pointer,
    cell: Pointer,
    SIZE: tl.constexpr,
    PEEPHOLES: tl.constexpr,
    GATE: tl.constexpr,
    CELL: tl.constexpr,
    CANDIDATE: tl.constexpr,
    GROUP: tl.constexpr,
    UNITS: tl.constexpr,
    CHUNK: tl.constexpr,
):
    WIDTH: tl.constexpr = 4 * SIZE
    length, initial, origin, stride = sequence_group(offsets, order, count, reverse, GROUP)
    weight = own_matrix(weight, SIZE * WIDTH)
    bias = own_matrix(bias, 7 * SIZE if PEEPHOLES else WIDTH)
    for tick in range(first, tl.minimum(last, tl.max(length))):
        step = tl.zeros_like(length) + tick
        row, running = origin + step * stride, step < length
        h_before = tl.where(step == 0, h0 + initial * SIZE, hidden + (row - stride) * SIZE)
        c_before = tl.where(step == 0, c0 + initial * SIZE, cell + (row - stride) * SIZE)
        for unit in range(tl.program_id(1) * UNITS, SIZE, tl.num_programs(1) * UNITS):
            units = unit + tl.arange(0, UNITS)[None, :]
            inside = units < SIZE
            mask, at = running & inside, row * WIDTH + units
            w, b = weight + units * SIZE, bias + units
            g = matmul(h_before, running, w, inside, SIZE, CHUNK)
            i = matmul(h_before, running, w + SIZE * SIZE, inside, SIZE, CHUNK)
            f = matmul(h_before, running, w + 2 * SIZE * SIZE, inside, SIZE, CHUNK)
            o = matmul(h_before, running, w + 3 * SIZE * SIZE, inside, SIZE, CHUNK)
            # After the matmuls, the loads' layout wins, and no two threads do the same work.
            g += tl.load(x + at, mask, 0.0) + tl.load(b, inside, 0.0)
            i += tl.load(x + at + SIZE, mask, 0.0) + tl.load(b + SIZE, inside, 0.0)
            f += tl.load(x + at + 2 * SIZE, mask, 0.0) + tl.load(b + 2 * SIZE, inside, 0.0)
            o += tl.load(x + at + 3 * SIZE, mask, 0.0) + tl.load(b + 3 * SIZE, inside, 0.0)
            c = tl.load(c_before + units, mask, 0.0)
            if PEEPHOLES:
                i += c * tl.load(b + 4 * SIZE, inside, 0.0)
                f += c * tl.load(b + 5 * SIZE, inside, 0.0)
            g, i, f = activate(g, CANDIDATE), activate(i, GATE), activate(f, GATE)
            c = g * i + c * f
            if PEEPHOLES:
                o += c * tl.load(b + 6 * SIZE, inside, 0.0)
            o = activate(o, GATE)
            tl.store(gates + at, g, mask)
            tl.store(gates + at + SIZE, i, mask)
            tl.store(gates + at + 2 * SIZE, f, mask)
            tl.store(gates + at + 3 * SIZE, o, mask)
            tl.store(cell + row * SIZE + units, c, mask)
            tl.store(hidden + row * SIZE + units, o * activate(c, CELL), mask)
        tl.debug_barrier()


@kernel
def backward(
    offsets: Pointer,
    order: Pointer,
    count: tl.int64,
    reverse: tl.int64,
    first: tl.int64,
    last: tl.int64,
    d_hidden: Pointer,
    weight: Aligned,
    bias: Pointer,
    h0: Pointer,
    c0: Pointer,
    gates: Pointer,
    hidden: Pointer,
    cell: Pointer,
    d_gates: Pointer,
    d_peepholes: Pointer,
    d_h0: Pointer,
    d_c0: Pointer,
    d_c_before: Pointer,
    h_before: Pointer,
    SIZE: tl.constexpr,
    PEEPHOLES: tl.constexpr,
    GATE: tl.constexpr,
    CELL: tl.constexpr,
    CANDIDATE: tl.constexpr,
    GROUP: tl.constexpr,
    UNITS: tl.constexpr,
    CHUNK: tl.constexpr,
):
    """The ticks run downwards. Tick 0 is the initial states, and tick 1 the first step.

    It leaves for each row the terms of the peepholes' gradients, and the state that it began with.
    """
    WIDTH: tl.constexpr = 4 * SIZE
    length, initial, origin, stride = sequence_group(offsets, order, count, reverse, GROUP)
    weight = own_matrix(weight, SIZE * WIDTH)
    bias = own_matrix(bias, 7 * SIZE if PEEPHOLES else WIDTH)
    top = tl.minimum(last, tl.max(length) + 1) - 1
    for done in range(top + 1 - first):
        step = tl.zeros_like(length) + (top - done - 1)
        row = origin + step * stride
        running, continued = (step >= 0) & (step < length), step + 1 < length
        d_after = d_gates + (row + stride) * WIDTH
        h_source = tl.where(step == 0, h0 + initial * SIZE, hidden + (row - stride) * SIZE)
        c_source = tl.where(step == 0, c0 + initial * SIZE, cell + (row - stride) * SIZE)
        for unit in range(tl.program_id(1) * UNITS, SIZE, tl.num_programs(1) * UNITS):
            units = unit + tl.arange(0, UNITS)[None, :]
            inside = units < SIZE
            mask, at, state = running & inside, row * WIDTH + units, row * SIZE + units
            d_h = matmul(d_after, continued, weight + units * WIDTH, inside, WIDTH, CHUNK)
            d_c = tl.load(d_c_before + state + stride * SIZE, continued & inside, 0.0)
            ended = (step < 0) & (length >= 0) & inside
            tl.store(d_h0 + initial * SIZE + units, d_h, ended)
            tl.store(d_c0 + initial * SIZE + units, d_c, ended)

            g, i = tl.load(gates + at, mask, 0.0), tl.load(gates + at + SIZE, mask, 0.0)
            f = tl.load(gates + at + 2 * SIZE, mask, 0.0)
            o = tl.load(gates + at + 3 * SIZE, mask, 0.0)
            c, c_before = tl.load(cell + state, mask, 0.0), tl.load(c_source + units, mask, 0.0)
            shown = activate(c, CELL)
            d_h += tl.load(d_hidden + state, mask, 0.0)
            d_o = activation_vjp(d_h * shown, o, GATE)
            d_c += activation_vjp(d_h * o, shown, CELL)
            if PEEPHOLES:
                d_c += d_o * tl.load(bias + units + 6 * SIZE, inside, 0.0)
            d_i, d_f = activation_vjp(d_c * g, i, GATE), activation_vjp(d_c * c_before, f, GATE)
            tl.store(d_gates + at, activation_vjp(d_c * i, g, CANDIDATE), mask)
            tl.store(d_gates + at + SIZE, d_i, mask)
            tl.store(d_gates + at + 2 * SIZE, d_f, mask)
            tl.store(d_gates + at + 3 * SIZE, d_o, mask)
            d_c *= f
            if PEEPHOLES:
                d_c += d_i * tl.load(bias + units + 4 * SIZE, inside, 0.0)
                d_c += d_f * tl.load(bias + units + 5 * SIZE, inside, 0.0)
                terms = d_peepholes + row * (3 * SIZE) + units
                tl.store(terms, d_i * c_before, mask)
                tl.store(terms + SIZE, d_f * c_before, mask)
                tl.store(terms + 2 * SIZE, d_o * c, mask)
            tl.store(d_c_before + state, d_c, mask)
            tl.store(h_before + state, tl.load(h_source + units, mask, 0.0), mask)
        tl.debug_barrier()
