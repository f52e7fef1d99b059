"""Copies between strided views, of 4-byte items."""

from refluid.backends.cpu.jit.toolchain import Floats, routine
from refluid.backends.cpu.routines.functions import copy


@routine
def strided(
    scratch: Floats,
    target: Floats,
    source: Floats,
    planes: int,
    target_plane: int,
    source_plane: int,
    rows: int,
    target_row: int,
    source_row: int,
    width: int,
    target_step: int,
    source_step: int,
) -> None:
    for plane in range(planes):
        for row in range(rows):
            to = target + (plane * target_plane + row * target_row)
            given = source + (plane * source_plane + row * source_row)
            if target_step == 1 and source_step == 1:
                copy(to, given, width)
            else:
                for j in range(width):
                    to[j * target_step] = given[j * source_step]
