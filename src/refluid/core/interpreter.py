"""`bind` hands an operator to the current interpreter.

There are three. The program builder appends it to a block, the eager one runs it, and the graph
builder adds a node for the compiler. So one piece of code that calls `bind` serves them all.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from refluid.core.primitive import Primitive


class Interpreter(Protocol):
    def __call__(
        self,
        op: Primitive,
        values: Sequence[Any],
        attrs: dict[str, Any],
        out: Mapping[str, Any] | None,
        name: str | None,
        /,
    ) -> Any: ...


def _no_interpreter(op: Primitive, *_: Any) -> Any:
    raise RuntimeError(f"there is no interpreter for {op.name}: bind it inside `interpreting`")


class _Current(threading.local):
    # The class holds the process's interpreter, which a thread may override.
    interpreter: Interpreter = staticmethod(_no_interpreter)


_current = _Current()


def bind(
    op: Primitive,
    /,
    *values: Any,
    out: Mapping[str, Any] | None = None,
    name: str | None = None,
    **attrs: Any,
) -> Any:
    """Apply an operator to the current interpreter's values, one for each input slot in order.

    Inputs left off the end are None. The result is a value, a list for a slot of many, or a tuple
    for several slots. `out` has, by slot, existing values to write, and new ones are named after
    `name`.
    """
    return _current.interpreter(op, values, attrs, out, name)


def current_interpreter() -> Interpreter:
    return _current.interpreter


def set_default_interpreter(interpreter: Interpreter) -> None:
    """Choose the interpreter of every thread that has none of its own."""
    _Current.interpreter = staticmethod(interpreter)


@contextmanager
def interpreting(interpreter: Interpreter) -> Iterator[None]:
    """Use another interpreter in this thread, for a while."""
    outer = vars(_current).get("interpreter")
    _current.interpreter = interpreter
    try:
        yield
    finally:
        if outer is None:
            del _current.interpreter
        else:
            _current.interpreter = outer
