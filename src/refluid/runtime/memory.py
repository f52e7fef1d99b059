"""Keeps the memory that one step frees for the next, which would else fault on every page."""

import ctypes
import os
import platform
from functools import cache

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's codes
_KEPT_BYTES, _LARGEST_KEPT_BLOCK = 512 * 2**20, 32 * 2**20


@cache
def keep_freed_memory() -> None:
    """Raise glibc's thresholds for returning memory, unless the user has tuned them."""
    tuned = {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "GLIBC_TUNABLES"}
    if platform.libc_ver()[0] == "glibc" and tuned.isdisjoint(os.environ):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)
        mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)
