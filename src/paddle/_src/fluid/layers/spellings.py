"""What the layers of 2017 and 2018 took, besides the arguments that 1.8.5 kept."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial, wraps
from types import NoneType
from typing import Any

from paddle._src.fluid.framework import (
    Program,
    Variable,
    as_list,
    default_main_program,
    program_guard,
)
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.initializer import Initializer
from paddle._src.fluid.framework.param_attr import ParamAttr
from paddle._src.fluid.framework.regularizer import WeightDecayRegularizer
from paddle._src.fluid.framework.spellings import F, Function, Handler, accepts_earlier

_ATTR = (ParamAttr, Initializer, WeightDecayRegularizer, str, bool, list, tuple, NoneType)


def accepts_2018(
    *orders: str,
    renamed: Mapping[str, str] | None = None,
    ignored: Sequence[str] = (),
    defaulted: Sequence[str] = (),
    handled: Mapping[str, Handler] | None = None,
) -> accepts_earlier:
    """`accepts_earlier`, with the keywords that layers had in common until 2018."""
    return accepts_earlier(
        orders,
        renamed={"data_type": "dtype", **(renamed or {})},
        ignored=["use_mkldnn", *ignored],
        defaulted=defaulted,
        handled={**IN_PROGRAMS, "out": _into, **(handled or {})},
        kinds={"param_attr": _ATTR, "bias_attr": _ATTR},
    )


def overloaded_by(early: Function) -> Callable[[F], F]:
    """For a layer whose early form computed something else, and is known by its arguments."""

    def decorate(layer: Any) -> Any:
        @wraps(layer)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                given = inspect.signature(early).bind(*args, **kwargs).arguments
            except TypeError:
                return layer(*args, **kwargs)
            shifted = isinstance(given.get("beam_size"), Variable) or isinstance(
                given.get("name"), int
            )
            return (layer if shifted else early)(*args, **kwargs)

        vars(call)["earlier_arguments"] = list(inspect.signature(early).parameters)
        return call

    return decorate


def _in_main(layer: Function, program: Program, /, *args: Any, **kwargs: Any) -> Any:
    with program_guard(program):
        return layer(*args, **kwargs)


def _in_startup(layer: Function, program: Program, /, *args: Any, **kwargs: Any) -> Any:
    with program_guard(default_main_program(), program):
        return layer(*args, **kwargs)


class KeepsPrograms:
    """A class whose blocks go into the `main_program` and `startup_program` it was made with."""

    _main_program: Program | None = None
    _startup_program: Program | None = None

    def _in_own_programs(self) -> AbstractContextManager[None]:
        return program_guard(self._main_program or default_main_program(), self._startup_program)


def _keep(keyword: str, init: Function, program: Program, /, *args: Any, **kwargs: Any) -> None:
    setattr(args[0], f"_{keyword}", program)
    IN_PROGRAMS[keyword](init, program, *args, **kwargs)


def _into(layer: Function, out: Variable, /, *args: Any, **kwargs: Any) -> Variable:
    return emit("assign", X=layer(*args, **kwargs), Out=out)


def _initialized(keyword: str, layer: Function, initializer: Any, /, **kwargs: Any) -> Any:
    attrs = [copy.copy(attr) for attr in as_list(ParamAttr._to_attr(kwargs.get(keyword)))]
    for attr in filter(None, attrs):
        attr.initializer = initializer
    return layer(**kwargs | {keyword: attrs if len(attrs) > 1 else attrs[0]})


IN_PROGRAMS = {"main_program": _in_main, "startup_program": _in_startup}
KEPT_PROGRAMS = {keyword: partial(_keep, keyword) for keyword in IN_PROGRAMS}
INITIALIZERS = {
    "param_initializer": partial(_initialized, "param_attr"),
    "bias_initializer": partial(_initialized, "bias_attr"),
}
