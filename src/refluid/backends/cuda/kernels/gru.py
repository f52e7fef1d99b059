"""The GRU, in two ticks a time step. `recurrence` describes the grid and the arrays.

A row of gates is the update gate, the reset gate and the candidate. A weight is the gates'
[SIZE, 2 * SIZE] matrix, and then the candidate's.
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
    gates: Pointer,
    hidden: Pointer,
    h_reset: Pointer,
    SIZE: tl.constexpr,
    ORIGIN_MODE: tl.constexpr,
    GATE: tl.constexpr,
    CANDIDATE: tl.constexpr,
    GROUP: tl.constexpr,
    UNITS: tl.constexpr,
    CHUNK: tl.constexpr,
):
    WIDTH: tl.constexpr = 3 * SIZE
    length, initial, origin, stride = sequence_group(offsets, order, count, reverse, GROUP)
    weight, bias = own_matrix(weight, SIZE * WIDTH), own_matrix(bias, WIDTH)
    for tick in range(first, tl.minimum(last, 2 * tl.max(length))):
        step = tl.zeros_like(length) + tick // 2
        row, running = origin + step * stride, step < length
        h_before = tl.where(step == 0, h0 + initial * SIZE, hidden + (row - stride) * SIZE)
        for unit in range(tl.program_id(1) * UNITS, SIZE, tl.num_programs(1) * UNITS):
            units = unit + tl.arange(0, UNITS)[None, :]
            inside = units < SIZE
            mask, at = running & inside, row * WIDTH + units
            w, b = weight + units * SIZE, bias + units
            h = tl.load(h_before + units, mask, 0.0)
            if tick % 2 == 0:
                u = matmul(h_before, running, w, inside, SIZE, CHUNK)
                r = matmul(h_before, running, w + SIZE * SIZE, inside, SIZE, CHUNK)
                u += tl.load(x + at, mask, 0.0) + tl.load(b, inside, 0.0)
                r += tl.load(x + at + SIZE, mask, 0.0) + tl.load(b + SIZE, inside, 0.0)
                r = activate(r, GATE)
                tl.store(gates + at, activate(u, GATE), mask)
                tl.store(gates + at + SIZE, r, mask)
                tl.store(h_reset + row * SIZE + units, r * h, mask)
            else:
                matrix = w + 2 * SIZE * SIZE
                c = matmul(h_reset + row * SIZE, running, matrix, inside, SIZE, CHUNK)
                c += tl.load(x + at + 2 * SIZE, mask, 0.0) + tl.load(b + 2 * SIZE, inside, 0.0)
                update = tl.load(gates + at, mask, 0.0)
                c = activate(c, CANDIDATE)
                tl.store(gates + at + 2 * SIZE, c, mask)
                new = c + update * (h - c) if ORIGIN_MODE else h + update * (c - h)
                tl.store(hidden + row * SIZE + units, new, mask)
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
    h0: Pointer,
    gates: Pointer,
    hidden: Pointer,
    d_gates: Pointer,
    d_h0: Pointer,
    d_kept: Pointer,
    d_h_before: Pointer,
    h_before: Pointer,
    SIZE: tl.constexpr,
    ORIGIN_MODE: tl.constexpr,
    GATE: tl.constexpr,
    CANDIDATE: tl.constexpr,
    GROUP: tl.constexpr,
    UNITS: tl.constexpr,
    CHUNK: tl.constexpr,
):
    """The ticks run downwards. Tick 1 is the initial state, and ticks 3 and 2 the first step.

    Of the gradient of a row's `h_before`, `d_kept` is what passes the update gate. `d_h_before`
    adds what passes the reset gate, and lacks only what comes through the gates' matrix.
    """
    WIDTH: tl.constexpr = 3 * SIZE
    length, initial, origin, stride = sequence_group(offsets, order, count, reverse, GROUP)
    weight = own_matrix(weight, SIZE * WIDTH)
    top = tl.minimum(last, 2 * tl.max(length) + 2) - 1
    for done in range(top + 1 - first):
        step = tl.zeros_like(length) + ((top - done) // 2 - 1)
        row = origin + step * stride
        running, continued = (step >= 0) & (step < length), step + 1 < length
        h_source = tl.where(step == 0, h0 + initial * SIZE, hidden + (row - stride) * SIZE)
        for unit in range(tl.program_id(1) * UNITS, SIZE, tl.num_programs(1) * UNITS):
            units = unit + tl.arange(0, UNITS)[None, :]
            inside = units < SIZE
            mask, at, state = running & inside, row * WIDTH + units, row * SIZE + units
            h = tl.load(h_source + units, mask, 0.0)
            if (top - done) % 2 == 1:
                d_after, matrix = d_gates + (row + stride) * WIDTH, weight + units * (2 * SIZE)
                d_h = matmul(d_after, continued, matrix, inside, 2 * SIZE, CHUNK)
                d_h += tl.load(d_h_before + state + stride * SIZE, continued & inside, 0.0)
                tl.store(d_h0 + initial * SIZE + units, d_h, (step < 0) & (length >= 0) & inside)
                d_h += tl.load(d_hidden + state, mask, 0.0)
                u, c = tl.load(gates + at, mask, 0.0), tl.load(gates + at + 2 * SIZE, mask, 0.0)
                if ORIGIN_MODE:
                    d_u, d_c, kept = d_h * (h - c), d_h * (1.0 - u), d_h * u
                else:
                    d_u, d_c, kept = d_h * (c - h), d_h * u, d_h * (1.0 - u)
                tl.store(d_gates + at, activation_vjp(d_u, u, GATE), mask)
                tl.store(d_gates + at + 2 * SIZE, activation_vjp(d_c, c, CANDIDATE), mask)
                tl.store(d_kept + state, kept, mask)
                tl.store(h_before + state, h, mask)
            else:
                d_candidate = d_gates + row * WIDTH + 2 * SIZE
                columns = weight + 2 * SIZE * SIZE + units * SIZE
                d_reset = matmul(d_candidate, running, columns, inside, SIZE, CHUNK)
                r = tl.load(gates + at + SIZE, mask, 0.0)
                tl.store(d_gates + at + SIZE, activation_vjp(d_reset * h, r, GATE), mask)
                tl.store(d_h_before + state, tl.load(d_kept + state, mask, 0.0) + d_reset * r, mask)
        tl.debug_barrier()
