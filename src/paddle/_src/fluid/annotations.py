"""Marks functions that have been replaced."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any


def deprecated(since: str, instead: str, extra_message: str = "") -> Callable[..., Any]:
    """A decorator whose function names its replacement on standard error, at every call."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        note = f"{function.__name__} is deprecated since {since}: use {instead}. {extra_message}"

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            print(note.strip(), file=sys.stderr)
            return function(*args, **kwargs)

        call.__doc__ = f"{function.__doc__ or ''}\n\n{note}".strip()
        return call

    return decorate
