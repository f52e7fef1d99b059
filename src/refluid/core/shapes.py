"""Shape rules that many operators share, and arithmetic on sizes that may be unknown (-1)."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

from refluid.errors import EnforceNotMet
from refluid.ir import SymInt, VarSpec, VarType


def like_input(x: VarSpec) -> VarSpec:
    return x


def scalar_shape(x: VarSpec) -> VarSpec:
    return x.with_shape(1)


def without_lod(rule: Callable[..., Any]) -> Callable[..., Any]:
    """A shape rule whose results have no LoD level, which Fluid often leaves undeclared."""

    @wraps(rule)
    def declare(*inputs: Any, **attrs: Any) -> Any:
        specs = rule(*inputs, **attrs)
        if isinstance(specs, VarSpec):
            return replace(specs, lod_level=0)
        return tuple(replace(spec, lod_level=0) for spec in specs)

    return declare


def opaque() -> VarSpec:
    """The type of what is not made of tensors."""
    return VarSpec(kind=VarType.RAW)


def axis_size(x: VarSpec, axis: int) -> int:
    """-1 if the rank is unknown."""
    return x.shape[axis] if x.rank else -1


def product(sizes: Sequence[int]) -> int:
    factors = [size for size in sizes if size != 1]
    if len(factors) == 1:
        return factors[0]  # A symbol stays itself.
    return -1 if min(factors, default=0) < 0 else math.prod(factors)


def total(sizes: Iterable[int]) -> int:
    sizes = list(sizes)
    return -1 if min(sizes, default=0) < 0 else sum(sizes)


def same_size(first: int, second: int) -> bool:
    """Whether two sizes are sure to be equal: the same number, or the same symbol."""
    return first == second >= 0 or (first is second and isinstance(first, SymInt))


def join(first: VarSpec, second: VarSpec) -> VarSpec:
    """The narrowest type that holds a value of either."""
    if first.rank != second.rank or first.dtype is not second.dtype:
        return second.with_shape()
    sizes = zip(first.shape, second.shape)
    return second.with_shape(*(a if same_size(a, b) else -1 for a, b in sizes))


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
