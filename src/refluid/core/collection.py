"""Pauses Python's garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_gc(then_collect: bool = False) -> Iterator[None]:
    """For work that makes many objects and little garbage: each search would visit them all.

    `then_collect` is for work that makes most of the heap. One full collection ages those objects
    at once. Left alone they take three, the last of which stalls some later step.
    """
    if not gc.isenabled():  # It is left alone: another thread's pause may end at any moment.
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
    if then_collect:
        gc.collect()
