"""One vector of an LSTM's units at one time step.

A row of gates holds the candidate, then the gates that write to the cell, keep it and show it.
`peepholes` points at the first of three weights, which lie `size` apart, or is null.
"""

from refluid.backends.cpu.jit.toolchain import Floats, helper
from refluid.backends.cpu.jit.vectors import Vector, full, load, prefetch, store, where
from refluid.backends.cpu.routines.functions import activate, activation_gradient, sigmoid

Gates = tuple[Vector, Vector, Vector, Vector]
# The codes of the cell's activation and of the candidate's, and the cell's limit or 0.
Options = tuple[int, int, float]


@helper
def load_gates(at: Floats, size: int, n: int) -> Gates:
    return load(at, n), load(at + size, n), load(at + 2 * size, n), load(at + 3 * size, n)


@helper
def store_gates(at: Floats, size: int, gates: Gates, n: int) -> None:
    store(at, gates[0], n)
    store(at + size, gates[1], n)
    store(at + 2 * size, gates[2], n)
    store(at + 3 * size, gates[3], n)


@helper
def prefetch_gates(at: Floats, size: int) -> None:
    prefetch(at)
    prefetch(at + size)
    prefetch(at + 2 * size)
    prefetch(at + 3 * size)


@helper
def clip(x: Vector, limit: float) -> Vector:
    return where(x > limit, limit, where(full(-limit) > x, -limit, x)) if limit > 0 else x


@helper
def clip_gradient(grad: Vector, out: Vector, limit: float) -> Vector:
    if limit > 0:
        return where(full(limit) > out, where(out > -limit, grad, 0.0), 0.0)
    return grad


@helper
def step(
    given: Gates,
    summed: Gates,
    memory: Vector,
    peepholes: Floats,
    size: int,
    n: int,
    options: Options,
) -> tuple[Gates, Vector, Vector]:
    """The activated gates, the new cell and the hidden state."""
    candidate, write = activate(given[0] + summed[0], options[1]), given[1] + summed[1]
    keep, show = given[2] + summed[2], given[3] + summed[3]
    if peepholes:
        write = write + memory * load(peepholes, n)
        keep = keep + memory * load(peepholes + size, n)
    write, keep = sigmoid(write), sigmoid(keep)
    memory = clip(candidate * write + memory * keep, options[2])
    if peepholes:
        show = show + memory * load(peepholes + 2 * size, n)
    show = sigmoid(show)
    return (candidate, write, keep, show), memory, show * activate(memory, options[0])


@helper
def step_back(
    gates: Gates,
    before: Vector,
    memory: Vector,
    d_state: Vector,
    d_memory: Vector,
    peepholes: Floats,
    d_peepholes: Floats,
    size: int,
    n: int,
    options: Options,
) -> tuple[Gates, Vector, Vector]:
    """The gradients of the gates and of the cell `before`, and the hidden state again."""
    candidate, write, keep, show = gates
    squashed = activate(memory, options[0])
    d_show = d_state * squashed * show * (1.0 - show)
    d_memory = d_memory + activation_gradient(d_state * show, squashed, options[0])
    if peepholes:
        d_memory = d_memory + d_show * load(peepholes + 2 * size, n)
    d_memory = clip_gradient(d_memory, memory, options[2])
    d_candidate = activation_gradient(d_memory * write, candidate, options[1])
    d_write = d_memory * candidate * write * (1.0 - write)
    d_keep = d_memory * before * keep * (1.0 - keep)
    d_memory = d_memory * keep
    if peepholes:
        d_memory = d_memory + d_write * load(peepholes, n)
        d_memory = d_memory + d_keep * load(peepholes + size, n)
        _accumulate(d_peepholes, d_write * before, n)
        _accumulate(d_peepholes + size, d_keep * before, n)
        _accumulate(d_peepholes + 2 * size, d_show * memory, n)
    return (d_candidate, d_write, d_keep, d_show), d_memory, show * squashed


@helper
def _accumulate(at: Floats, value: Vector, n: int) -> None:
    store(at, load(at, n) + value, n)
