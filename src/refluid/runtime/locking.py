"""Keeps a save or a load apart from the training steps of other threads.

It is a readers-writer lock that favours the writer: steps share it, and a save has it alone.
A thread may take it again while it holds it, as when a `py_func` saves.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager
from threading import get_ident


class _StepLock(ContextDecorator):
    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._mutex = threading.Lock()
        self._changed = threading.Condition(self._mutex)
        # A thread's id for each step that it is in, and for each pause that it has or waits for.
        self._stepping: list[int] = []
        self._pausing: list[int] = []

    def _after_fork(self) -> None:
        own = [[t for t in each if t == get_ident()] for each in (self._stepping, self._pausing)]
        self._reset()
        self._stepping, self._pausing = own

    def __enter__(self) -> None:
        thread = get_ident()
        with self._mutex:
            while self._pausing and thread not in (*self._stepping, *self._pausing):
                self._changed.wait()
            self._stepping.append(thread)

    def __exit__(self, *_: object) -> None:
        with self._mutex:
            self._stepping.remove(get_ident())
            if self._pausing:
                self._changed.notify_all()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Wait for the steps of other threads to end, and let none start."""
        try:
            with self._mutex:
                self._pausing.append(get_ident())
                self._changed.notify_all()
                self._changed.wait_for(lambda: set(self._stepping) <= set(self._pausing))
            yield
        finally:
            with self._mutex:
                self._pausing.remove(get_ident())
                self._changed.notify_all()


training_step = _StepLock()
between_steps = training_step.paused
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=training_step._after_fork)
