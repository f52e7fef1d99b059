"""Dropout's factors, as `dropout_factors` defines them. LLVM vectorizes the loop."""

from refluid.backends.cpu.jit.toolchain import Floats, Words, helper, routine
from refluid.ops.random.splitmix import GAMMA, MULTIPLIERS

_GAMMA, _FIRST, _SECOND = (word - 2**64 for word in (GAMMA, *MULTIPLIERS))  # as signed words


@helper
def _shifted(word: int, bits: int) -> int:
    return (word >> bits) & ((1 << (64 - bits)) - 1)


@helper
def _mix(word: int) -> int:
    word = (word ^ _shifted(word, 30)) * _FIRST
    word = (word ^ _shifted(word, 27)) * _SECOND
    return word ^ _shifted(word, 31)


@routine
def factors(
    scratch: Floats,
    first: int,
    last: int,
    out: Floats,
    seed: Words,
    stream: int,
    threshold: int,
    kept: float,
) -> None:
    key = _mix(stream ^ seed[0])
    for place in range(first, last):
        out[place] = kept if _shifted(_mix(place * _GAMMA ^ key), 11) >= threshold else 0.0
