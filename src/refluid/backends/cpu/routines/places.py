"""The mean of one place's shard, and its gradient."""

from refluid.backends.cpu.jit.toolchain import Floats, routine
from refluid.backends.cpu.jit.vectors import LANES, full, lane_sum, load

_TERMS = 256 * LANES  # added in float32 at a time


@routine
def mean(scratch: Floats, out: Floats, x: Floats, count: int) -> None:
    total = 0.0
    for start in range(0, count, _TERMS):
        sums = full(0.0)
        for j in range(start, min(start + _TERMS, count), LANES):
            sums = sums + load(x + j, count - j)
        total += lane_sum(sums)
    out[0] = total / count


@routine
def mean_gradient(scratch: Floats, grad: Floats, out: Floats, count: int) -> None:
    share = grad[0] / count
    for j in range(count):
        out[j] = share
