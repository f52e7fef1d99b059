"""Whether layers build a program or run at once, and whether what runs is put on the tape."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from refluid.core.interpreter import current_interpreter


class _TapeSwitch(threading.local):
    """The class holds the switch of the process, which `no_grad` overrides for a thread."""

    on = True

    def set(self, on: bool) -> None:
        if "on" in vars(self):
            self.on = on
        else:
            _TapeSwitch.on = on


tape_switch = _TapeSwitch()
# The tracer of the innermost guard, or else the one that last had a guard.
tracer: Any = None


@contextmanager
def tape_off() -> Iterator[None]:
    """Put nothing on the tape in this thread."""
    own = vars(tape_switch)
    before = dict(own)
    own["on"] = False
    try:
        yield
    finally:
        own.clear()
        own.update(before)


def in_dygraph_mode() -> bool:
    """Whether layers run at once, as they do inside `dygraph.guard`."""
    return getattr(current_interpreter(), "is_eager", False)


def follows_training() -> bool:
    """Whether `train()` and `eval()` decide, and not `is_test`: in a translation they do too."""
    return in_dygraph_mode() or getattr(current_interpreter(), "translates", False)


def may_fuse() -> bool:
    """Whether operators run at once with nothing recording them, so that internal ones will do."""
    return tracer is not None and current_interpreter() == tracer.interpret


def _dygraph_tracer() -> Any:
    return tracer if in_dygraph_mode() else None


def require_dygraph(what: str) -> None:
    if not in_dygraph_mode():
        raise AssertionError(
            f"{what} works only in dygraph mode: use `with fluid.dygraph.guard():`"
        )


def require_static(what: str) -> None:
    if in_dygraph_mode():
        raise AssertionError(f"{what} builds a program, and does not work in dygraph mode")
