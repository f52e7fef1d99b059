"""Sequences that a recurrence steps through together, so that each step is one matmul.

A tile has a lane for each sequence, longest first, so the running ones are always the first.
"""

from refluid.backends.cpu.jit.launch import MATMUL_SCRATCH, ROW_TILE
from refluid.backends.cpu.jit.toolchain import Floats, Words, helper, routine
from refluid.backends.cpu.jit.vectors import as_words
from refluid.backends.cpu.routines.functions import clear, copy

# A lane's words: its sequence, its length, its first row and the distance to the next.
_SEQUENCE, _LENGTH, _FIRST_ROW, _DIRECTION, _LANE_WORDS = range(5)


@helper
def tile_memory(scratch: Floats) -> tuple[Words, Floats]:
    """Where the lanes go, and where their states do."""
    start = scratch + MATMUL_SCRATCH
    return as_words(start), start + 2 * _LANE_WORDS * ROW_TILE


@routine
def line_up(lanes: Words, offsets: Words, order: Words, count: int, reverse: int) -> None:
    for place in range(count):
        sequence, lane = order[place], lanes + place * _LANE_WORDS
        lane[_SEQUENCE], lane[_LENGTH] = sequence, offsets[sequence + 1] - offsets[sequence]
        lane[_FIRST_ROW] = offsets[sequence + 1] - 1 if reverse else offsets[sequence]
        lane[_DIRECTION] = -1 if reverse else 1


@helper
def longest(lanes: Words) -> int:
    return lanes[_LENGTH]


@helper
def running(lanes: Words, count: int, time: int) -> int:
    """How many lanes have a row at this time, which is less than `longest`."""
    while lanes[(count - 1) * _LANE_WORDS + _LENGTH] <= time:
        count -= 1
    return count


@helper
def sequence_of(lanes: Words, lane: int) -> int:
    return lanes[lane * _LANE_WORDS + _SEQUENCE]


@helper
def row_of(lanes: Words, lane: int, time: int) -> int:
    return lanes[lane * _LANE_WORDS + _FIRST_ROW] + time * lanes[lane * _LANE_WORDS + _DIRECTION]


@helper
def input_row(lanes: Words, lane: int, time: int, ids: Words) -> int:
    """The lane's row at this time or at its last, or the id in that row unless `ids` is null."""
    row = row_of(lanes, lane, min(time, lanes[lane * _LANE_WORDS + _LENGTH] - 1))
    return ids[row] if ids else row


@routine
def start_states(
    lanes: Words, count: int, states: Floats, stride: int, given: Floats, size: int
) -> None:
    """Give each lane its sequence's row of `given`, or zeros if that is null."""
    for lane in range(count):
        if given:
            copy(states + lane * stride, given + sequence_of(lanes, lane) * size, size)
        else:
            clear(states + lane * stride, size)


@routine
def finish_states(
    lanes: Words, count: int, states: Floats, stride: int, out: Floats, size: int
) -> None:
    """Write each lane's state to its sequence's row of `out`, unless that is null."""
    for lane in range(count if out else 0):
        copy(out + sequence_of(lanes, lane) * size, states + lane * stride, size)


@helper
def state_before(
    lanes: Words,
    lane: int,
    time: int,
    states: Floats,
    stride: int,
    initial: Floats,
    size: int,
    zeros: Floats,
) -> Floats:
    """The state that a lane had before this time, in the forward pass."""
    if time:
        return states + row_of(lanes, lane, time - 1) * stride
    return initial + sequence_of(lanes, lane) * size if initial else zeros
