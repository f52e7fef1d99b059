"""Scaled dot-product attention, a block of one head's queries at a time.

Heads are read where they lie. Parameters called `_batch`, `_head` and `_row` are strides. Results
are laid out as [batch, row, head, width], and a mask as [batch, head, row, key].
"""

import math

from refluid.backends.cpu.jit.lanes import keep_first, lane_max
from refluid.backends.cpu.jit.launch import MATMUL_SCRATCH
from refluid.backends.cpu.jit.toolchain import Floats, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, full, lane_sum, load, null, store, where
from refluid.backends.cpu.routines.functions import exp, padded
from refluid.backends.cpu.routines.matmul import multiply

_WIDEST_GAP = 64.0  # as in `ops.nn.softmax`


@routine
def softmax(
    scratch: Floats,
    out: Floats,
    out_row: int,
    x: Floats,
    bias: Floats,
    bias_row: int,
    scale: float,
    factor: float,
    rows: int,
    width: int,
) -> None:
    """`out = factor * softmax(scale * x + bias)`, where `x` has the stride of `out`."""
    last = (width - 1) // LANES * LANES
    # Each pass takes several rows, so that the processor overlaps their reductions.
    for top in range(0, rows, LANES):
        tall = min(LANES, rows - top)
        for m in range(top, top + tall):
            peaks = full(-math.inf)
            for j in range(0, width, LANES):
                values = load(x + (m * out_row + j), width - j) * scale
                if bias:
                    values = values + load(bias + (m * bias_row + j), width - j)
                store(out + (m * out_row + j), values, width - j)
                if j == last:
                    values = keep_first(values, width - j, -math.inf)
                peaks = where(values > peaks, values, peaks)
            scratch[m - top] = lane_max(peaks)
        for m in range(top, top + tall):
            row, peak, sums = out + m * out_row, scratch[m - top], full(0.0)
            for j in range(0, width, LANES):
                gaps = load(row + j, width - j) - peak
                values = exp(where(full(-_WIDEST_GAP) > gaps, -_WIDEST_GAP, gaps))
                store(row + j, values, width - j)
                sums = sums + (keep_first(values, width - j, 0.0) if j == last else values)
            scratch[m - top] = factor / lane_sum(sums)
        for m in range(top, top + tall):
            row, share = out + m * out_row, scratch[m - top]
            for j in range(0, width, LANES):
                store(row + j, load(row + j, width - j) * share, width - j)


@helper
def _product(
    scratch: Floats,
    c: tuple[Floats, int],
    a: tuple[Floats, int, int],
    b: tuple[Floats, int, int],
    sizes: tuple[int, int, int],
    adds: bool,
) -> None:
    """`c = a @ b`, or `c += a @ b`. Each is an address with its strides."""
    initial, (rows, depth, width) = c[0] if adds else null(), sizes
    multiply(
        scratch,
        c[0],
        c[1],
        a[0],
        a[1],
        a[2],
        b[0],
        b[1],
        b[2],
        initial,
        c[1],
        rows,
        depth,
        width,
        0,
    )


@helper
def _apply_mask(weights: Floats, stride: int, mask: Floats, rows: int, keys: int) -> None:
    for m in range(rows):
        for j in range(0, keys, LANES):
            at = weights + (m * stride + j)
            store(at, load(at, LANES) * load(mask + (m * keys + j), keys - j), LANES)


@helper
def _score_gradients(
    d_weights: Floats, weights: Floats, stride: int, scale: float, keep: float, rows: int, keys: int
) -> None:
    """Take `d_weights` back through `weights = keep * softmax(scale * scores)`, in place."""
    for m in range(rows):
        grad, row, sums = d_weights + m * stride, weights + m * stride, full(0.0)
        for j in range(0, keys, LANES):
            sums = sums + load(grad + j, keys - j) * load(row + j, keys - j)
        mean = lane_sum(sums) / keep
        for j in range(0, keys, LANES):
            store(grad + j, (load(grad + j, LANES) - mean) * load(row + j, LANES) * scale, LANES)


@routine
def attend(
    scratch: Floats,
    first: int,
    last: int,
    block: int,
    heads: int,
    rows: int,
    keys: int,
    depth: int,
    width: int,
    scale: float,
    keep: float,
    q: Floats,
    q_batch: int,
    q_head: int,
    q_row: int,
    k: Floats,
    k_batch: int,
    k_head: int,
    k_row: int,
    v: Floats,
    v_batch: int,
    v_head: int,
    v_row: int,
    bias: Floats,
    bias_batch: int,
    bias_head: int,
    bias_row: int,
    mask: Floats,
    out: Floats,
    out_batch: int,
    out_head: int,
    out_row: int,
    d_q: Floats,
    d_k: Floats,
    d_v: Floats,
) -> None:
    """Blocks `first` to `last`, counted through all heads. Scratch holds two blocks of weights.

    With `d_q`, it reads the result's gradient from `out`, and must be given whole heads.
    """
    stride, blocks = padded(keys) + LANES, (rows + block - 1) // block
    weights = scratch + MATMUL_SCRATCH
    d_weights = weights + block * stride
    for task in range(first, last):
        item, head, top = task // blocks // heads, task // blocks % heads, task % blocks * block
        tall = min(block, rows - top)
        queries = q + (item * q_batch + head * q_head + top * q_row)
        key, value = k + (item * k_batch + head * k_head), v + (item * v_batch + head * v_head)
        added = bias + (item * bias_batch + head * bias_head + top * bias_row)
        kept = mask + ((item * heads + head) * rows + top) * keys
        result = out + (item * out_batch + head * out_head + top * out_row)

        sizes = tall, depth, keys
        _product(scratch, (weights, stride), (queries, q_row, 1), (key, 1, k_row), sizes, False)
        softmax(scratch, weights, stride, weights, added, bias_row, scale, keep, tall, keys)
        if d_q:
            sizes, scores = (tall, width, keys), (d_weights, stride)
            _product(scratch, scores, (result, out_row, 1), (value, 1, v_row), sizes, False)
            if mask:
                _apply_mask(d_weights, stride, kept, tall, keys)
            _score_gradients(d_weights, weights, stride, scale, keep, tall, keys)
            target = d_q + ((item * rows + top) * heads + head) * depth, heads * depth
            sizes = tall, keys, depth
            _product(scratch, target, (d_weights, stride, 1), (key, k_row, 1), sizes, False)
            target = d_k + (item * keys * heads + head) * depth, heads * depth
            sizes = keys, tall, depth
            _product(scratch, target, (d_weights, 1, stride), (queries, q_row, 1), sizes, top > 0)
        if mask:
            _apply_mask(weights, stride, kept, tall, keys)
        if d_q:
            target = d_v + (item * keys * heads + head) * width, heads * width
            sizes = keys, tall, width
            _product(scratch, target, (weights, 1, stride), (result, out_row, 1), sizes, top > 0)
        else:
            sizes, target = (tall, keys, width), (result, out_row)
            _product(scratch, target, (weights, stride, 1), (value, v_row, 1), sizes, False)
