"""Functions of each of `count` values."""

from refluid.kernels.native import functions
from refluid.kernels.native.toolchain import Floats, routine
from refluid.kernels.native.vectors import LANES, load, store


@routine
def tanh(scratch: Floats, x: Floats, out: Floats, count: int) -> None:
    for j in range(0, count, LANES):
        store(out + j, functions.tanh(load(x + j, count - j)), count - j)
