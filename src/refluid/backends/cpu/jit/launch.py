"""Running native routines on torch's own threads, with the GIL released.

Calling a `NativeRoutine` only encodes the call. Calls joined with `+` form a chain, which one
thread runs in order, and `launch` runs chains side by side. Calls hold bare addresses, so the
caller must keep their tensors alive until `launch` returns.
"""

import ctypes
import math
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from refluid.backends.cpu.jit.loading import load
from refluid.core.forking import usable_threads
from refluid.ir import Level

# Sizes that Python and native code share, in floats.
ALIGNMENT = 64  # packed matrices are padded to this many columns, a multiple of every panel
BLOCK = 64 * 1024  # the part of a right factor that stays in the second-level cache
BLOCK_DEPTH = 256
ROW_TILE = 48  # the rows of a left factor, or the sequences of a recurrence, taken at once
MATMUL_SCRATCH = BLOCK + ROW_TILE * BLOCK_DEPTH + BLOCK // 64

FLOAT_BYTES = 4
# In a recording, the address of block `n` is FIRST_BLOCK + (n << BLOCK_BITS).
FIRST_BLOCK, BLOCK_BITS = -(2**62), 40
MOST_KEPT = 2**22  # floats that a Buffer should be asked for
_MOST_SPARE = 2**27  # floats
_WORK_PER_THREAD = 150_000  # multiply-adds: less does not repay waking a second thread
_HEADER, END_OF_CHAIN = struct.Struct("4q"), bytes(8)


class Addressable(Protocol):
    def data_ptr(self) -> int: ...


class NativeRoutine:
    """The function called `module.function` in `routines`, loaded on first use."""

    def __init__(self, name: str) -> None:
        self.name = name
        # Encodes a call. It takes each parameter but the first, with addresses for pointers.
        self.call: Callable[..., bytes] = self._first_call

    def _first_call(self, *arguments: float) -> bytes:
        # Python 3.11's cached_property would hold a lock meanwhile, which a forked child inherits.
        layout, entry = load(self.name)
        pointers = sum(1 << place for place, letter in enumerate(layout) if letter == "P")
        encode = struct.Struct("3q" + layout.replace("P", "q")).pack
        self.call = partial(encode, entry, len(layout), pointers)
        return self.call(*arguments)


class Arena:
    """Memory that is kept between launches, so that it stays mapped and in the cache."""

    floats = capacity = start = 0

    def reserve(self, floats: int) -> int:
        """The address of at least this many floats, whose contents are not kept."""
        if self.floats < floats:
            if self.capacity < floats:
                # Room to grow costs nothing until it is touched. NumPy asks Linux for huge pages.
                capacity = floats + min(floats, _MOST_SPARE)
                self.memory = np.empty(capacity + ALIGNMENT, np.float32)
                self.capacity, self.start = capacity, padded(self.memory.ctypes.data)
            self.floats = floats
        return self.start


class Buffer(Arena, threading.local):
    """An arena for each calling thread."""


_scratch = Buffer()


def launch(chains: Sequence[bytes], extra_scratch: int = 0) -> None:
    """Run the chains. Each has MATMUL_SCRATCH floats of scratch, then `extra_scratch` more."""
    threads = usable_threads(torch.get_num_threads()) if len(chains) > 1 else 1
    header = _HEADER.pack(0, *scratch_for(min(threads, len(chains)), extra_scratch), len(chains))
    # The threads count in the header, which is safe because nothing else refers to these bytes.
    runner("jobs.work")(header + END_OF_CHAIN.join(chains) + END_OF_CHAIN, threads)


def scratch_for(threads: int, extra: int) -> tuple[int, int]:
    """Where the calling thread's scratch lies, and the bytes in each thread's share of it."""
    share = MATMUL_SCRATCH + padded(extra)
    return _scratch.reserve(share * threads), share * FLOAT_BYTES


@cache
def library_function(name: str) -> int:
    """The address of a function of torch's OpenMP or C library, or 0."""
    return ctypes.cast(getattr(ctypes.CDLL(torch._C.__file__), name, 0), ctypes.c_void_p).value or 0


@cache
def runner(name: str) -> Callable[[bytes | int, int], None]:
    """A function that has so many threads call a routine of `jobs` with one pointer."""
    entry = load(name).address
    work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(entry)
    # Sharing torch's OpenMP threads keeps two pools from spinning against each other.
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if parallel is None:
        return lambda job, _threads: work(job)
    parallel.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
    parallel.restype = None
    return lambda job, threads: parallel(entry, job, threads, 0) if threads > 1 else work(job)


def threads_for(work: int) -> int:
    """How many threads to share this many multiply-adds among. Each costs time to set up."""
    threads = torch.get_num_threads()
    if 2 * work >= threads * threads * _WORK_PER_THREAD:
        return threads
    return math.isqrt(2 * work // _WORK_PER_THREAD) or 1


def even_spans(count: int, parts: int) -> list[tuple[int, int]]:
    """Ranges of about the same length that cover `count` items."""
    return list(pairwise(count * part // parts for part in range(parts + 1)))


def share_sequences(level: Level, parts: int) -> list[tuple[int, int]]:
    """At most `parts` ranges of sequences, with about the same number of rows in each."""
    if parts == 1 or level.count == 1:
        return [(0, level.count)]
    twice_middles = level.offsets[:-1] + level.offsets[1:]
    cuts = twice_middles.searchsorted([2 * level.total * i // parts for i in range(1, parts)])
    return list(pairwise(sorted({0, *cuts.tolist(), level.count})))


def sequence_calls(
    routine: NativeRoutine, level: Level, work_per_row: int, *arguments: float
) -> list[bytes]:
    """Share out `routine(offsets, first, last, *arguments)`."""
    ranges = share_sequences(level, threads_for(level.total * work_per_row))
    return [routine.call(level.address, *span, *arguments) for span in ranges]


def launch_sequences(
    routine: NativeRoutine, level: Level, work_per_row: int, width: int, *arguments: float
) -> None:
    """Run those calls, with `width` as the first argument and a row of extra scratch."""
    launch(sequence_calls(routine, level, work_per_row, width, *arguments), width)


def padded(count: int) -> int:
    return -(-count // ALIGNMENT) * ALIGNMENT


def address(tensor: Addressable | None, offset: int = 0) -> int:
    """Where the float at `offset` lies, or null for no tensor."""
    return 0 if tensor is None else tensor.data_ptr() + offset * FLOAT_BYTES


def contiguous(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()
