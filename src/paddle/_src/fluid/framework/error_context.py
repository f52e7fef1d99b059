"""Adds to an error the operator that was being built, its inputs and the user's call site."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import refluid
from refluid.errors import EnforceNotMet
from refluid.ir import OpDesc

_PACKAGES = Path(__file__).parents[3], Path(refluid.__file__).parent
_OUR_FOLDERS = ("<refluid ", *(str(folder / "_")[:-1] for folder in _PACKAGES))


def call_site() -> str:
    """The innermost call on the stack that is not ours."""
    frame = sys._getframe(call_site_level() - 1)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def call_site_level() -> int:
    """The `stacklevel` at which the caller's warning points to the call site."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_OUR_FOLDERS)
        or frame.f_globals.get("__name__") == "contextlib"
    ):
        frame, level = frame.f_back, level + 1
    return level


def at_call_site(error: Exception) -> Exception:
    """The same error, with the line of the user's that led to it."""
    return type(error)(f"{error}\n  called at {call_site()}")


@contextmanager
def error_context(op: OpDesc, read: Mapping[str, Sequence[Any]]) -> Iterator[None]:
    try:
        yield
    except (EnforceNotMet, TypeError, ValueError) as error:
        shown = [(slot, var) for slot, group in read.items() for var in group][:8]
        inputs = "".join(f"\n  {slot} = {var.name}: {var.spec}" for slot, var in shown)
        raise type(error)(f"{op.type}: {error}{inputs}\n  built at {op.origin}") from None
