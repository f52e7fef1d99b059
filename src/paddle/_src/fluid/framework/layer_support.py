"""Small functions of 1.8.5's own layers, which layers written after their pattern call too."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from paddle._src.fluid.framework.defaults import default_main_program
from paddle._src.fluid.framework.mode import _dygraph_tracer, require_dygraph, require_static
from paddle._src.fluid.framework.spellings import Function
from refluid.ir import VarType
from refluid.runtime.places import cpu_places

__all__ = [
    "_cpu_num",
    "_current_expected_place",
    "_varbase_creator",
    "dtype_is_floating",
    "dygraph_not_support",
    "dygraph_only",
]


def _in_one_mode(require: Callable[[str], None], function: Function) -> Function:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        require(function.__name__)
        return function(*args, **kwargs)

    return call


def dygraph_only(func: Function) -> Function:
    """A decorator that refuses calls outside dygraph mode."""
    return _in_one_mode(require_dygraph, func)


def dygraph_not_support(func: Function) -> Function:
    """A decorator that refuses calls in dygraph mode."""
    return _in_one_mode(require_static, func)


def dtype_is_floating(dtype: Any) -> bool:
    return VarType.of(dtype).is_floating


def _cpu_num() -> int:
    return len(cpu_places())


def _current_expected_place() -> Any:
    """The place of the dygraph guard, or None outside one."""
    tracer = _dygraph_tracer()
    return tracer and tracer.place


def _varbase_creator(
    type: VarType = VarType.LOD_TENSOR,
    name: str | None = None,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    persistable: bool | None = None,
    **kwargs: Any,
) -> Any:
    """An eager variable without a value, for an operator to write."""
    require_dygraph("_varbase_creator")
    block = default_main_program().current_block()
    declared = {"shape": shape or (), "dtype": "float32" if dtype is None else dtype, "type": type}
    return block.create_var(name=name, persistable=bool(persistable), **declared)
