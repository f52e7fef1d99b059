"""Windows of `length` rows over sequences `first` to `last`. Beyond a sequence's ends are zeros."""

from refluid.backends.cpu.jit.launch import MATMUL_SCRATCH
from refluid.backends.cpu.jit.toolchain import Floats, Words, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, load, store
from refluid.backends.cpu.routines.functions import add_to, clear, copy

_TERMS = 256  # added at a time, or a long sum would lose its last digits


@routine
def unfold(
    scratch: Floats,
    offsets: Words,
    first: int,
    last: int,
    width: int,
    length: int,
    start: int,
    rows: Floats,
    windows: Floats,
) -> None:
    for sequence in range(first, last):
        top, end = offsets[sequence], offsets[sequence + 1]
        for row in range(top, end):
            for tap in range(length):
                source, target = row + start + tap, windows + (row * length + tap) * width
                if top <= source < end:
                    copy(target, rows + source * width, width)
                else:
                    clear(target, width)


@routine
def fold(
    scratch: Floats,
    offsets: Words,
    first: int,
    last: int,
    width: int,
    length: int,
    start: int,
    windows: Floats,
    rows: Floats,
) -> None:
    for sequence in range(first, last):
        top, end = offsets[sequence], offsets[sequence + 1]
        for row in range(top, end):
            clear(rows + row * width, width)
            for tap in range(length):
                reader = row - start - tap
                if top <= reader < end:
                    add_to(rows + row * width, windows + (reader * length + tap) * width, width)


@helper
def _add_products(target: Floats, a: Floats, b: Floats, count: int) -> None:
    for j in range(0, count, LANES):
        left = count - j
        store(target + j, load(target + j, left) + load(a + j, left) * load(b + j, left), left)


@routine
def weigh(
    scratch: Floats,
    offsets: Words,
    first: int,
    last: int,
    width: int,
    length: int,
    step: int,
    rows: Floats,
    taps: Floats,
    out: Floats,
) -> None:
    """Weigh each row and those after it, or with a `step` of -1 those before it."""
    for sequence in range(first, last):
        top, end = offsets[sequence], offsets[sequence + 1]
        for row in range(top, end):
            clear(out + row * width, width)
            for tap in range(min(length, end - row if step > 0 else row - top + 1)):
                source = rows + (row + step * tap) * width
                _add_products(out + row * width, source, taps + tap * width, width)


@routine
def tap_gradients(
    scratch: Floats,
    offsets: Words,
    count: int,
    first_tap: int,
    last_tap: int,
    width: int,
    rows: Floats,
    grad: Floats,
    d_taps: Floats,
) -> None:
    """Over all `count` sequences. The extra scratch holds a row."""
    part = scratch + MATMUL_SCRATCH
    for tap in range(first_tap, last_tap):
        clear(d_taps + tap * width, width)
        clear(part, width)
        terms = 0
        for sequence in range(count):
            for row in range(offsets[sequence], offsets[sequence + 1] - tap):
                _add_products(part, grad + row * width, rows + (row + tap) * width, width)
                terms += 1
                if terms % _TERMS == 0:
                    add_to(d_taps + tap * width, part, width)
                    clear(part, width)
        add_to(d_taps + tap * width, part, width)
