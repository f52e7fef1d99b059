"""The error for the names of `paddle.v2` that refluid leaves out."""

from collections.abc import Callable
from typing import NoReturn


def not_offered(module: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for a module."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(f"refluid does not offer {module}.{name}")

    return refuse
