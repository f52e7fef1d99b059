"""Keeps the memory that one step frees for the next, which would else fault on every page."""

import ctypes
import os
import platform
from functools import cache

from refluid.backends.cpu.jit.recorder import release_arenas

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's codes
_KEPT_BYTES = 512 * 2**20
_MAX_KEPT_BLOCKS = 32 * 2**20, 128 * 2**20  # An older glibc refuses the second.
# A batch is out of the ordinary if it has this many values, and so many times more than another.
_LARGE_BATCH, _UNUSUAL_RATIO = 10_000, 8


@cache
def keep_freed_memory() -> ctypes.CDLL | None:
    """The C library with its thresholds raised, unless it is another or the user has tuned it."""
    tuned = {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "GLIBC_TUNABLES"}
    if platform.libc_ver()[0] != "glibc" or not tuned.isdisjoint(os.environ):
        return None
    library = ctypes.CDLL(None)
    for size in _MAX_KEPT_BLOCKS:
        library.mallopt(_MMAP_THRESHOLD, size)
    library.mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)
    return library


class MemoryKeeper:
    """Watches the sizes of a plan's batches, and gives back what only a huge one needed."""

    def __init__(self) -> None:
        self._library = keep_freed_memory()
        self._largest = 0

    def after_batch(self, size: int) -> None:
        smaller, larger = sorted((size, self._largest))
        unusual = larger >= _LARGE_BATCH and larger > _UNUSUAL_RATIO * smaller
        self._largest = size if unusual else larger
        if unusual:
            release_arenas()
            if self._library:
                self._library.malloc_trim(0)
