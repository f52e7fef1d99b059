"""A stack of scopes for each thread, apart from the executor's global scope."""

import threading
from collections.abc import Callable

from refluid.runtime import Scope, ScopeVariable

__all__ = [
    "enter_local_scope",
    "find_var",
    "get_cur_scope",
    "leave_local_scope",
    "scoped_function",
    "var",
]


class _Stack(threading.local):
    def __init__(self) -> None:
        self.scopes: list[Scope] = []


_stack = _Stack()


def get_cur_scope() -> Scope:
    """This thread's innermost scope."""
    if not _stack.scopes:
        _stack.scopes.append(Scope())
    return _stack.scopes[-1]


def enter_local_scope() -> None:
    """Start a scope inside the current one."""
    _stack.scopes.append(get_cur_scope().new_scope())


def leave_local_scope() -> None:
    """Drop the current scope, with its variables."""
    _stack.scopes.pop()


def var(name: str) -> ScopeVariable:
    """The current scope's own variable, which is made if need be."""
    return get_cur_scope().var(name)


def find_var(name: str) -> ScopeVariable | None:
    """The variable of that name in the current scope or in one around it."""
    return get_cur_scope().find_var(name)


def scoped_function(func: Callable[[], object]) -> None:
    """Call a function in a scope of its own."""
    enter_local_scope()
    try:
        func()
    finally:
        leave_local_scope()
