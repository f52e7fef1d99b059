"""What the GRU and the LSTM share.

The grid is (groups of sequences, shares of the units, directions). A program runs the ticks from
`first` to `last`, with a barrier after each. A tick reads what the one before wrote for all units,
so a launch has either one share of the units or one tick.

Arrays are [rows, directions, width], and initial states [sequences, directions, width]. Each number
is written once.
"""

import triton
import triton.language as tl

from refluid.backends.cuda.kernels.language import Pointer


@triton.jit
def sequence_group(
    offsets: Pointer, order: Pointer, count: tl.tensor, reverse: tl.tensor, GROUP: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Columns of this program's sequences: each one's length, initial state and first step.

    Then comes the distance between steps. A place beyond the batch has the length -1. `reverse` has
    a bit for each direction.
    """
    direction, directions = tl.program_id(2), tl.num_programs(2)
    places = tl.program_id(0).to(tl.int64) * GROUP + tl.arange(0, GROUP)[:, None]
    sequence = tl.load(order + places, places < count, 0)
    start = tl.load(offsets + sequence)
    length = tl.where(places < count, tl.load(offsets + sequence + 1) - start, -1)
    backward = (reverse.to(tl.int32) >> direction) & 1
    origin = (start + backward * (length - 1)) * directions + direction
    return length, sequence * directions + direction, origin, (1 - 2 * backward) * directions


@triton.jit
def own_matrix(weight: Pointer, NUMBERS: tl.constexpr) -> Pointer:
    return weight + tl.program_id(2).to(tl.int64) * NUMBERS


@triton.jit
def matmul(
    rows: Pointer,
    present: tl.tensor,
    columns: Pointer,
    inside: tl.tensor,
    DEPTH: tl.constexpr,
    CHUNK: tl.constexpr,
) -> tl.tensor:
    """`rows` is a column of pointers and `columns` a row. Each points to DEPTH numbers in a run.

    That keeps each sum within a warp. So the forward kernels take their weights transposed.
    """
    GROUP: tl.constexpr = present.shape[0]
    UNITS: tl.constexpr = inside.shape[1]
    if GROUP >= 16:
        total = tl.zeros((GROUP, UNITS), tl.float32)
        for first in range(0, DEPTH, CHUNK):
            k = first + tl.arange(0, CHUNK)
            left = tl.load(rows + k[None, :], present & (k[None, :] < DEPTH), 0.0)
            right = tl.load(columns + k[:, None], inside & (k[:, None] < DEPTH), 0.0)
            total = tl.dot(left, right, total, input_precision="ieee")
    else:
        # Each thread sums its own weights' terms, and the threads meet only at the end.
        terms = tl.zeros((GROUP, CHUNK, UNITS), tl.float32)
        for first in range(0, DEPTH, CHUNK):
            k = first + tl.arange(0, CHUNK)[None, :, None]
            left = tl.load(rows[:, :, None] + k, present[:, :, None] & (k < DEPTH), 0.0)
            right = tl.load(columns[:, None, :] + k, inside[:, None, :] & (k < DEPTH), 0.0)
            terms += left * right
        total = tl.sum(terms, 1)
    return total
