"""Checks of a layer's arguments, which raise the TypeError that Fluid scripts expect."""

import inspect
from collections.abc import Callable, Collection
from functools import cache, wraps
from typing import Any, TypeVar, cast

from paddle._src.fluid.framework import Variable, as_list
from refluid.ir import VarType

FLOATS = ("float16", "float32", "float64")
INTEGERS = ("int32", "int64")
NUMBERS = (*FLOATS, *INTEGERS)
# Without float16, which most of the original's layers refuse.
WIDE_FLOATS = ("float32", "float64")
WIDE_NUMBERS = (*WIDE_FLOATS, *INTEGERS)

Layer = TypeVar("Layer", bound=Callable[..., Any])


def checked(**wanted: tuple[Any, ...]) -> Callable[[Layer], Layer]:
    """Check a layer's arguments, each against some classes or the names of some dtypes.

    Dtypes apply to a variable or to each of a list. An argument's default always passes.
    """

    def decorate(layer: Any) -> Any:
        parameters = inspect.signature(layer).parameters
        checks = [
            (name, list(parameters).index(name), parameters[name].default, allowed)
            for name, allowed in wanted.items()
        ]

        @wraps(layer)
        def call(*args: Any, **kwargs: Any) -> Any:
            for name, position, default, allowed in checks:
                value = args[position] if position < len(args) else kwargs.get(name, default)
                if value is default:
                    continue
                if isinstance(allowed[0], type):
                    check_type(layer.__name__, name, value, *allowed)
                elif isinstance(value, Variable):
                    check_dtype(layer.__name__, name, value, allowed)
                else:
                    for each in as_list(value) or [value]:
                        check_dtype(layer.__name__, name, each, allowed)
            return layer(*args, **kwargs)

        return call

    return cast(Callable[[Layer], Layer], decorate)


def check_type(layer: str, argument: str, value: Any, *kinds: type) -> None:
    if not isinstance(value, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        article = "an" if wanted[0] in "aeiouAEIOU" else "a"
        raise TypeError(
            f"{layer}: {argument} must be {article} {wanted}, not {type(value).__name__}"
        )


@cache
def _dtype_name(dtype: VarType) -> str:
    return dtype.numpy.name  # NumPy spells it anew each time, in microseconds.


def check_dtype(layer: str, argument: str, value: Any, dtypes: Collection[str]) -> None:
    """Refuse anything but a variable with one of these dtypes."""
    if not isinstance(value, Variable):
        check_type(layer, argument, value, Variable)
    if (dtype := _dtype_name(value.dtype)) not in dtypes:
        raise TypeError(f"{layer}: {argument} must hold {' or '.join(dtypes)}, not {dtype}")


def check_kind(layer: str, argument: str, value: Any, kind: VarType) -> None:
    """Refuse anything but a variable of one kind, such as a tensor array."""
    check_type(layer, argument, value, Variable)
    if value.type is not kind:
        raise TypeError(f"{layer}: {argument} must be a {kind.name}, not a {value.type.name}")


def check_callable(layer: str, argument: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(f"{layer}: {argument} must be a function, not {type(value).__name__}")
