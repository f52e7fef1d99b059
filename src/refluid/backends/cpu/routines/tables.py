"""Rows of a table, by their ids."""

from refluid.backends.cpu.jit.toolchain import Floats, Words, routine
from refluid.backends.cpu.jit.vectors import LANES, prefetch
from refluid.backends.cpu.routines.functions import add_to, clear, copy

_ROWS_AHEAD = 3
_GOLDEN_RATIO = 0x4F1BBCDCBFA53E0B  # times 2**63


@routine
def look_up(
    scratch: Floats,
    first: int,
    last: int,
    ids: Words,
    out: Floats,
    table: Floats,
    height: int,
    width: int,
    padding_id: int,
    skip_minus_one: int,
    refused: Words,
) -> None:
    """Fill rows `first` to `last` of `out`. An id outside the table sets `refused`."""
    for row in range(first, last):
        wanted = ids[row]
        if skip_minus_one and wanted == -1:
            clear(out + row * width, width)
        elif wanted < 0 or wanted >= height:
            refused[0] = 1
        elif wanted == padding_id:
            clear(out + row * width, width)
        else:
            copy(out + row * width, table + wanted * width, width)


@routine
def add_rows(
    scratch: Floats,
    left: int,
    wide: int,
    ids: Words,
    count: int,
    rows: Floats,
    table: Floats,
    width: int,
) -> None:
    """Make `wide` columns of each row of `table` the sum of the rows with its id.

    The ids are numbered as by `number_ids`.
    """
    filled = 0
    for row in range(count):
        source, target = rows + (row * width + left), table + (ids[row] * width + left)
        ahead = table + (ids[min(row + _ROWS_AHEAD, count - 1)] * width + left)
        for j in range(0, wide, LANES):
            prefetch(source + (_ROWS_AHEAD * width + j))
            prefetch(ahead + j)
        if ids[row] < filled:
            add_to(target, source, wide)
        else:
            copy(target, source, wide)
            filled += 1


@routine
def number_ids(
    scratch: Floats, ids: Words, count: int, slots: Words, bits: int, unique: Words, numbers: Words
) -> None:
    """Number the ids in the order that they first come. `slots` is a hash table of `2**bits`.

    The word after the last slot is set to how many there are.
    """
    mask, found = (1 << bits) - 1, 0
    for slot in range(mask + 1):
        slots[slot] = -1
    for row in range(count):
        slot = (ids[row] * _GOLDEN_RATIO >> (63 - bits)) & mask
        while slots[slot] >= 0 and unique[slots[slot]] != ids[row]:
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot], unique[found] = found, ids[row]
            found += 1
        numbers[row] = slots[slot]
    slots[mask + 1] = found
