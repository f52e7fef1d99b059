"""Decorators that keep a function's name, docstring and signature."""

import functools
from collections.abc import Callable
from contextlib import contextmanager
from typing import Any

__all__ = ["wrap_decorator", "signature_safe_contextmanager"]

Function = Callable[..., Any]
signature_safe_contextmanager = contextmanager


def wrap_decorator(decorator_func: Callable[[Function], Function]) -> Function:
    """A decorator like the given one, whose results look like the functions that they wrap."""

    def decorate(func: Function) -> Function:
        @functools.wraps(func)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return decorator_func(func)(*args, **kwargs)

        return wrapper

    return decorate
