"""What keeps a forked child working: it has none of its parent's threads, but all of its locks."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from refluid.core.collection import end_pauses

_forked = False
_must_reseed = False
# A seed that torch chose for itself has 64 random bits. One that a user set so early has fewer.
_automatic_seed = seed if (seed := torch.initial_seed()) >= 2**32 else None


def _register(**hooks: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def fork_safe_lock() -> "threading.RLock":
    """A lock that a fork waits for, so that no child finds it held, or its work half done."""
    lock = threading.RLock()
    _register(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def usable_threads(wanted: int) -> int:
    """A forked child gets one: it would wait for ever for its parent's OpenMP threads."""
    return 1 if _forked else wanted


def _after_fork() -> None:
    global _forked, _must_reseed
    _forked = _must_reseed = True
    torch.set_num_threads(1)
    end_pauses()


_register(after_in_child=_after_fork)
_generator_lock = fork_safe_lock()


@contextmanager
def default_generator() -> Iterator[None]:
    """Surrounds each draw from torch's generator, whose own lock must not be held at a fork.

    A forked child draws its own numbers, unless the user has seeded the generator.
    """
    global _automatic_seed, _must_reseed
    with _generator_lock:
        if _must_reseed and torch.initial_seed() == _automatic_seed:
            _automatic_seed = torch.seed()
        _must_reseed = False
        yield
