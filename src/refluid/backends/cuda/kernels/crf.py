"""Linear-chain conditional random fields. A program takes one sequence, in tiles of TILE tags.

Rows 0 and 1 of `transition` weigh each tag as a start and as an end, and row `2 + i` the moves from
tag `i`. A step reads all the tags of its neighbor, so a barrier follows each.

The loss keeps two numbers for each row and tag. `arriving` is the log-sum-exp of the paths into it,
and `scores` adds its emission. A step first takes the row before down by its `shifts`, the greatest
score, which keeps them as precise at the end of a long sequence as at its start.
"""

import triton
import triton.language as tl

from refluid.backends.cuda.kernels.language import (
    INF,
    NO_INDEX,
    Pointer,
    first_maximum,
    keep_greater,
    kernel,
    sequence_span,
)


@triton.jit
def _finite(peak: tl.tensor) -> tl.tensor:
    return tl.where(peak == -INF, 0.0, peak)


@triton.jit
def _add_exps(peak: tl.tensor, total: tl.tensor, x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """A running log-sum-exp along the first axis, which is `peak + log(total)`."""
    higher = tl.maximum(peak, tl.max(x, 0))
    base = _finite(higher)
    return higher, total * tl.exp(peak - base) + tl.sum(tl.exp(x - base), 0)


@triton.jit
def _moves(transition: Pointer, i: tl.tensor, j: tl.tensor, tags: tl.tensor) -> tl.tensor:
    pointers = transition + (i[:, None].to(tl.int64) + 2) * tags + j[None, :]
    return tl.load(pointers, (i[:, None] < tags) & (j[None, :] < tags), -INF)


@triton.jit
def _share(path: tl.tensor, all_paths: tl.tensor) -> tl.tensor:
    return tl.where(all_paths == -INF, 0.0, tl.exp(path - all_paths))


@kernel
def loss(
    emission: Pointer,
    transition: Pointer,
    labels: Pointer,
    offsets: Pointer,
    arriving: Pointer,
    scores: Pointer,
    shifts: Pointer,
    endings: Pointer,
    losses: Pointer,
    tags: tl.int64,
    TILE: tl.constexpr,
):
    """`endings` is each sequence's log-sum-exp of the last row's shifted scores with their ends."""
    start, length = sequence_span(offsets, tl.program_id(0))
    total = tl.full((), 0.0, tl.float64)
    if length > 0:
        shift = tl.full((), 0.0, tl.float32)
        label = tl.full((), -2, tl.int64)  # Its moves are the row of starts.
        for row in range(start, start + length):
            peaks = tl.full((TILE,), -INF, tl.float32)
            for target in range(0, tags, TILE):
                j = target + tl.arange(0, TILE)
                if row == start:
                    into = tl.load(transition + j, j < tags, -INF)
                else:
                    peak, exps = tl.full((TILE,), -INF, tl.float32), tl.zeros((TILE,), tl.float32)
                    for source in range(0, tags, TILE):
                        i = source + tl.arange(0, TILE)
                        before = tl.load(scores + (row - 1) * tags + i, i < tags, -INF) - shift
                        paths = before[:, None] + _moves(transition, i, j, tags)
                        peak, exps = _add_exps(peak, exps, paths)
                    into = peak + tl.log(exps)
                score = into + tl.load(emission + row * tags + j, j < tags, -INF)
                tl.store(arriving + row * tags + j, into, j < tags)
                tl.store(scores + row * tags + j, score, j < tags)
                peaks = tl.maximum(peaks, score)
            shift = _finite(tl.max(peaks, 0))
            tl.store(shifts + row, shift)
            move = transition + (label + 2) * tags
            label = tl.load(labels + row)
            gain = tl.load(move + label) + tl.load(emission + row * tags + label)
            total += (shift - gain).to(tl.float64)
            tl.debug_barrier()
        top, summed = tl.full((), -INF, tl.float32), tl.full((), 0.0, tl.float32)
        for tile in range(0, tags, TILE):
            k = tile + tl.arange(0, TILE)
            final = tl.load(scores + (start + length - 1) * tags + k, k < tags, -INF) - shift
            ends = tl.load(transition + tags + k, k < tags, -INF)
            top, summed = _add_exps(top, summed, final + ends)
        ending = top + tl.log(summed)
        tl.store(endings + tl.program_id(0), ending)
        total += (ending - tl.load(transition + tags + label)).to(tl.float64)
    tl.store(losses + tl.program_id(0), total.to(tl.float32))


@kernel
def emission_gradient(
    d_losses: Pointer,
    transition: Pointer,
    labels: Pointer,
    offsets: Pointer,
    arriving: Pointer,
    scores: Pointer,
    shifts: Pointer,
    endings: Pointer,
    marginals: Pointer,
    d_emission: Pointer,
    tags: tl.int64,
    TILE: tl.constexpr,
):
    """From the last row to the first, each tag's chance is shared among those before it."""
    start, length = sequence_span(offsets, tl.program_id(0))
    d_loss = tl.load(d_losses + tl.program_id(0))
    for done in range(length):
        row = start + length - 1 - done
        shift, label = tl.load(shifts + row), tl.load(labels + row)
        for source in range(0, tags, TILE):
            i = source + tl.arange(0, TILE)
            score = tl.load(scores + row * tags + i, i < tags, -INF) - shift
            if done == 0:
                ends = tl.load(transition + tags + i, i < tags, -INF)
                chance = tl.exp(score + ends - tl.load(endings + tl.program_id(0)))
            else:
                chance = tl.zeros((TILE,), tl.float32)
                for target in range(0, tags, TILE):
                    j = target + tl.arange(0, TILE)
                    into = tl.load(arriving + (row + 1) * tags + j, j < tags, -INF)
                    after = tl.load(marginals + (row + 1) * tags + j, j < tags, 0.0)
                    paths = score[:, None] + _moves(transition, i, j, tags)
                    chance += tl.sum(_share(paths, into[None, :]) * after[None, :], 1)
            tl.store(marginals + row * tags + i, chance, i < tags)
            excess = chance - tl.where(i == label, 1.0, 0.0)
            tl.store(d_emission + row * tags + i, d_loss * excess, i < tags)
        tl.debug_barrier()


@kernel
def transition_gradient(
    d_losses: Pointer,
    transition: Pointer,
    labels: Pointer,
    offsets: Pointer,
    arriving: Pointer,
    scores: Pointer,
    shifts: Pointer,
    marginals: Pointer,
    d_emission: Pointer,
    partials: Pointer,
    count: tl.int64,
    tags: tl.int64,
    TILE: tl.constexpr,
):
    """A program sums one tile of the moves over a share of the sequences, into its own partial."""
    i = tl.program_id(1) * TILE + tl.arange(0, TILE)
    j = tl.program_id(2) * TILE + tl.arange(0, TILE)
    moves = _moves(transition, i, j, tags)
    d_moves = tl.zeros((TILE, TILE), tl.float32)
    d_starts, d_ends = tl.zeros((TILE,), tl.float32), tl.zeros((TILE,), tl.float32)
    for sequence in range(tl.program_id(0), count, tl.num_programs(0)):
        start, length = sequence_span(offsets, sequence)
        d_loss = tl.load(d_losses + sequence)
        present = j < tl.where(length > 0, tags, 0)
        d_starts += tl.load(d_emission + start * tags + j, present, 0.0)
        d_ends += tl.load(d_emission + (start + length - 1) * tags + j, present, 0.0)
        for row in range(start + 1, start + length):
            score = tl.load(scores + (row - 1) * tags + i, i < tags, -INF)
            score -= tl.load(shifts + row - 1)
            into = tl.load(arriving + row * tags + j, j < tags, -INF)
            after = tl.load(marginals + row * tags + j, j < tags, 0.0)
            chance = _share(score[:, None] + moves, into[None, :]) * after[None, :]
            taken = (i[:, None] == tl.load(labels + row - 1)) & (
                j[None, :] == tl.load(labels + row)
            )
            d_moves += d_loss * (chance - tl.where(taken, 1.0, 0.0))
    partial = partials + tl.program_id(0) * (tags + 2) * tags
    pointers = partial + (i[:, None].to(tl.int64) + 2) * tags + j[None, :]
    tl.store(pointers, d_moves, (i[:, None] < tags) & (j[None, :] < tags))
    if tl.program_id(1) == 0:
        tl.store(partial + j, d_starts, j < tags)
        tl.store(partial + tags + j, d_ends, j < tags)


@kernel
def viterbi(
    emission: Pointer,
    transition: Pointer,
    offsets: Pointer,
    scores: Pointer,
    path: Pointer,
    tags: tl.int64,
    TILE: tl.constexpr,
):
    """It adds in the reference's order, so it breaks near ties as that does."""
    start, length = sequence_span(offsets, tl.program_id(0))
    for row in range(start, start + length):
        for target in range(0, tags, TILE):
            j = target + tl.arange(0, TILE)
            if row == start:
                into = tl.load(transition + j, j < tags, 0.0)
            else:
                into, nans = tl.full((TILE,), -INF, tl.float32), tl.zeros((TILE,), tl.float32)
                for source in range(0, tags, TILE):
                    i = source + tl.arange(0, TILE)
                    before = tl.load(scores + (row - 1) * tags + i, i < tags, -INF)
                    paths = before[:, None] + _moves(transition, i, j, tags)
                    into = tl.maximum(into, tl.max(paths, 0))
                    # A GPU's maximum skips NaN, and torch's keeps it.
                    nans += tl.sum(tl.where(paths == paths, 0.0, paths), 0)
                into += nans
            score = into + tl.load(emission + row * tags + j, j < tags, 0.0)
            tl.store(scores + row * tags + j, score, j < tags)
        tl.debug_barrier()
    # The weights of leaving each tag: for the end, and then for the tag that was chosen.
    leaving, stride = tags + tl.full((), 0, tl.int64), tl.full((), 1, tl.int64)
    for done in range(length):
        here = start + length - 1 - done
        best, index = tl.full((TILE,), -INF, tl.float32), tl.full((TILE,), NO_INDEX, tl.int32)
        for tile in range(0, tags, TILE):
            k = tile + tl.arange(0, TILE)
            total = tl.load(scores + here * tags + k, k < tags, 0.0)
            total += tl.load(transition + leaving + k * stride, k < tags, 0.0)
            best, index = keep_greater(best, index, total, k.to(tl.int32), k < tags)
        _, tag = first_maximum(best, index)
        tl.store(path + here, tag.to(tl.int64))
        leaving, stride = 2 * tags + tag.to(tl.int64), tags.to(tl.int64)
