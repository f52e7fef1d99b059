"""The gradient of the mean of one place's shard."""

from refluid.backends.cpu.jit.toolchain import Floats, routine


@routine
def mean_gradient(scratch: Floats, grad: Floats, out: Floats, count: int) -> None:
    share = grad[0] / count
    for j in range(count):
        out[j] = share
