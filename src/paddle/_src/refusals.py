"""Decorators that declare and enforce what a function refuses. `refluid check` reads them."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn, TypeVar

from refluid.errors import Unsupported

F = TypeVar("F", bound=Callable[..., Any])


def unsupported(reason: str) -> Callable[[F], F]:
    """Refuse every call. The function gives only its signature."""

    def decorate(function: Any) -> Any:
        @wraps(function)
        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            raise Unsupported(reason)

        vars(refuse)["unsupported"] = True
        return refuse

    return decorate


def unsupported_function(name: str, advice: str) -> Callable[..., Any]:
    """A function of any signature that refuses every call."""
    return unsupported(f"{name} is not supported: {advice}")(lambda *args, **kwargs: None)


def refuses(argument: str, reason: str, when: bool = True) -> Callable[[F], F]:
    """Refuse a call that gives the argument a value whose truth is `when`."""

    def decorate(function: Any) -> Any:
        parameters = inspect.signature(function).parameters

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            given = dict(zip(parameters, args), **kwargs)
            if argument in given and bool(given[argument]) == when:
                raise Unsupported(reason)
            return function(*args, **kwargs)

        vars(call)["refused_arguments"] = refused_arguments(function) | {argument: when}
        return call

    return decorate


def is_unsupported(function: Any) -> bool:
    """Whether every call is refused. A class says so on its `__init__`, and can be subclassed."""
    if inspect.isclass(function):
        function = function.__init__
    return vars(function).get("unsupported", False) if inspect.isfunction(function) else False


def refused_arguments(function: Any) -> dict[str, bool]:
    """The arguments that a function refuses, each with the truth at which it does."""
    return vars(function).get("refused_arguments", {}) if inspect.isfunction(function) else {}
