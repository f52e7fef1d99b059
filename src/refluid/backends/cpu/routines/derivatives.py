"""A gradient, taken back through the activation that gave `out`."""

from refluid.backends.cpu.jit.toolchain import Floats, routine
from refluid.backends.cpu.jit.vectors import LANES, load, store
from refluid.backends.cpu.routines.functions import relu_gradient

_RELU, _TANH = 1, 2  # places in ACTIVATIONS


@routine
def through_activation(
    scratch: Floats, first: int, last: int, target: Floats, grad: Floats, out: Floats, code: int
) -> None:
    for j in range(first, last, LANES):
        g, y = load(grad + j, last - j), load(out + j, last - j)
        if code == _RELU:
            g = relu_gradient(g, y)
        else:
            g = g * (1.0 - y * y) if code == _TANH else g * y * (1.0 - y)
        store(target + j, g, last - j)
