"""Shape rules that many operators share, and arithmetic on sizes that may be unknown (-1)."""

import math
from collections.abc import Iterable, Sequence

from refluid.errors import EnforceNotMet
from refluid.ir import VarSpec


def like_input(x: VarSpec) -> VarSpec:
    return x


def one_number(x: VarSpec) -> VarSpec:
    return x.with_shape(1)


def product(sizes: Sequence[int]) -> int:
    return -1 if min(sizes, default=0) < 0 else math.prod(sizes)


def total(sizes: Iterable[int]) -> int:
    sizes = list(sizes)
    return -1 if min(sizes, default=0) < 0 else sum(sizes)


def sizes_fit(first: int, second: int) -> bool:
    return first == second or first < 0 or second < 0


def shapes_fit(first: Sequence[int], second: Sequence[int]) -> bool:
    return len(first) == len(second) and all(map(sizes_fit, first, second))


def require_shape(slot: str, shape: Sequence[int], expected: Sequence[int]) -> None:
    """Refuse a shape, declared or actual, that cannot be the expected one."""
    if not shapes_fit(shape, expected):
        raise EnforceNotMet(f"{slot} must have shape {list(expected)}, not {list(shape)}")


def axis_of(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise EnforceNotMet(f"axis {axis} is out of range for rank {rank}")
    return axis % rank
