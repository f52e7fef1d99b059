"""Rows of a table, by their ids."""

from refluid.backends.cpu.jit.toolchain import Floats, Words, routine
from refluid.backends.cpu.routines.functions import clear, copy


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
