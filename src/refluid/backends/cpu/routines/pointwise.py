"""Functions of each of `count` values."""

from refluid.backends.cpu.jit.toolchain import Floats, routine
from refluid.backends.cpu.jit.vectors import LANES, load, store
from refluid.backends.cpu.routines import functions


@routine
def tanh(scratch: Floats, x: Floats, out: Floats, count: int) -> None:
    for j in range(0, count, LANES):
        store(out + j, functions.tanh(load(x + j, count - j)), count - j)
