"""Pauses Python's garbage collector."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_pauses: set[object] = set()


@contextmanager
def without_gc(then: Callable[[], object] | None = None) -> Iterator[None]:
    """For work that makes many objects and little garbage: each search would visit them all.

    `then` is called as the pause ends. Nothing is done if the collector is off already.
    """
    if not gc.isenabled():  # Another thread's pause may end at any moment.
        yield
        return
    pause = object()
    try:
        _pauses.add(pause)
        gc.disable()
        yield
        if then:
            then()
    finally:
        gc.enable()
        _pauses.discard(pause)


def end_pauses() -> None:
    """For a forked child, which lacks the threads that would have ended them."""
    if _pauses:
        gc.enable()
        _pauses.clear()


def promote_all() -> None:
    """Move every object to the oldest generation, without the two visits that it takes to age."""
    if not gc.get_freeze_count():  # What the user has frozen stays so.
        gc.freeze()
        gc.unfreeze()
