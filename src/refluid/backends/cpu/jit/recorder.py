"""Records launches on memory that does not exist yet, plans that memory, and replays them."""

import math
from array import array
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, product
from typing import Any, NamedTuple

import numpy as np
import torch

from refluid.backends.cpu.jit.launch import (
    BLOCK_BITS,
    END_OF_CHAIN,
    FIRST_BLOCK,
    FLOAT_BYTES,
    MOST_KEPT,
    Arena,
    Buffer,
    NativeRoutine,
    even_spans,
    library_function,
    padded,
    runner,
    scratch_for,
    threads_for,
)
from refluid.backends.cpu.jit.memory_plan import plan_memory
from refluid.errors import Unsupported

Sizes = tuple[int, ...]

_COPY = NativeRoutine("copies.strided")
_WORK_PER_COPIED = 8
_SCRATCH, _PROGRAM, _LANE, _CLAIMS, _FIRST_RUN = 1, 4, 5, 16, 8  # as in `routines/jobs.py`
_RUN, _ARENA = range(2)  # the bases that come before those of the inputs and outputs
_LARGEST_ARENA_KEPT = 2**27  # floats. Faulting an image's pages in takes longer than convolving it.
_small_arena = Buffer()
# Threads share larger ones, so a server keeps one for each run at a time, not for each thread.
_idle_arenas: list[Arena] = []


def release_arenas() -> int:
    """Free the large arenas that no replay is using, and give their bytes."""
    size = sum(each.floats * FLOAT_BYTES for each in _idle_arenas.copy())
    _idle_arenas.clear()
    return size


def _take_arena() -> Arena:
    try:
        return _idle_arenas.pop()
    except IndexError:
        return Arena()


@lru_cache(maxsize=4096)
def contiguous_strides(shape: Sizes) -> Sizes:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _channels_last_strides(shape: Sizes) -> Sizes:
    _, channels, height, width = shape
    return height * width * channels, 1, width * channels, channels


class Ref:
    """Where a tensor's numbers will lie. `tensor` is set if they are the same on every run."""

    __slots__ = ("_recorder", "address", "dtype", "shape", "strides", "tensor")

    def __init__(
        self,
        recorder: "Recorder",
        address: int,
        shape: Sizes,
        strides: Sizes,
        dtype: torch.dtype,
        tensor: Any = None,
    ) -> None:
        self._recorder, self.address, self.tensor = recorder, address, tensor
        self.shape, self.strides, self.dtype = shape, strides, dtype

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def numel(self) -> int:
        return math.prod(self.shape)

    def data_ptr(self) -> int:
        return self.address

    def stride(self) -> Sizes:
        return self.strides

    def is_contiguous(self) -> bool:
        return self._lies_as(contiguous_strides(self.shape))

    def is_channels_last(self) -> bool:
        return self.ndim == 4 and self._lies_as(_channels_last_strides(self.shape))

    def _lies_as(self, strides: Sizes) -> bool:
        axes = zip(self.shape, self.strides, strides)
        return self.strides == strides or all(size == 1 or a == b for size, a, b in axes)

    def contiguous(self) -> "Ref":
        """Itself, or a recorded copy."""
        return self if self.is_contiguous() else self.clone()

    def channels_last(self) -> "Ref":
        """Itself, or a recorded copy of the same shape that has the channels last in memory."""
        return self if self.is_channels_last() else self.clone(channels_last=True)

    def clone(self, channels_last: bool = False) -> "Ref":
        out = self._recorder.empty(*self.shape, dtype=self.dtype, channels_last=channels_last)
        self._recorder.copy([(out, self)])
        return out

    def as_strided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "Ref":
        """Unlike torch's, the offset is from this view's own start."""
        start = self.address + offset * self.dtype.itemsize
        return Ref(self._recorder, start, tuple(shape), tuple(strides), self.dtype)

    def reshape(self, *shape: int) -> "Ref":
        if math.prod(shape) != self.numel() or min(shape) < 0:
            raise Unsupported(f"{list(self.shape)} cannot be reshaped to {list(shape)}")
        if shape == self.shape:
            return self
        return self.contiguous().as_strided(shape, contiguous_strides(shape))

    def permute(self, *axes: int) -> "Ref":
        return self.as_strided([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    def narrow(self, axis: int, start: int, length: int) -> "Ref":
        if not 0 <= start <= start + length <= self.shape[axis]:
            raise Unsupported(f"axis {axis} has no {length} items from {start}")
        shape = list(self.shape)
        shape[axis] = length
        return self.as_strided(shape, self.strides, start * self.strides[axis])


class Recording(NamedTuple):
    """Launches that any thread can replay, on the inputs and outputs that it gives."""

    program: array
    chains: int
    threads: int
    extra_scratch: int
    arena: int
    alive: list[object]

    def replay(self, bases: Sequence[int]) -> bool:
        """Run on the memory at these addresses. False if a routine refused its input."""
        program, chains, threads, extra_scratch, floats, _ = self
        large = _take_arena() if floats > MOST_KEPT else None
        arena = (large or _small_arena).reserve(floats)
        run = array(
            "q", (0, *scratch_for(threads, extra_scratch), threads, program.buffer_info()[0])
        )
        run.frombytes(bytes(8 * (_CLAIMS - len(run) + chains + 1)))
        run.extend((arena, *bases))
        run[_CLAIMS + chains + _RUN] = start = run.buffer_info()[0]
        runner("jobs.replay")(start, threads)
        if large is not None and floats <= _LARGEST_ARENA_KEPT:
            _idle_arenas.append(large)
        return not run[0]


def replay_in_turn(recordings: Sequence[Recording], bases: np.ndarray, lanes: np.ndarray) -> None:
    """Replay each on its row of addresses, in one launch. None may have a routine that refuses.

    `lanes` numbers them from 0. The threads share each replay of a single lane, or else take one
    lane each.
    """
    programs, chains, threads, extra_scratch, floats, _ = zip(*recordings)
    (count, given), parts, arena = bases.shape, int(lanes[-1]) + 1, max(floats)
    team, width = parts if parts > 1 else max(threads), padded(_CLAIMS + max(chains) + 2 + given)
    job = np.zeros(_FIRST_RUN + count * width, np.int64)
    job[:3] = count, width, parts
    runs, start = job[_FIRST_RUN:].reshape(count, width), job.ctypes.data
    scratch, share = scratch_for(team, max(extra_scratch))
    runs[:, _SCRATCH] = scratch + lanes * share
    runs[:, _SCRATCH + 1 : _PROGRAM] = share, team // parts
    runs[:, _PROGRAM] = [program.buffer_info()[0] for program in programs]
    runs[:, _LANE] = lanes
    firsts = np.arange(_FIRST_RUN, len(job), width)
    homes = firsts + _CLAIMS + chains
    job[homes + _RUN] = start + firsts * job.itemsize
    job[homes + _ARENA] = _small_arena.reserve(parts * arena) + lanes * (arena * FLOAT_BYTES)
    job[homes[:, None] + np.arange(_ARENA + 1, _ARENA + 1 + given)] = bases
    runner("jobs.replay_in_turn")(start, team)


class Recorder:
    """What a `command` rule allocates from, and records its launches on."""

    # The address of a word that a routine sets if it meets a bad id. The launches after it are
    # skipped, and the operators run one by one, to raise the error.
    refused = FIRST_BLOCK

    def __init__(self) -> None:
        self._launches: list[Sequence[bytes]] = []
        self._extra_scratch = 0
        self._alive: list[object] = []
        # For each block: its bytes, and the launches that come before it and before it is free.
        self._sizes, self._firsts, self._lasts = [0], [0], [0]
        self._settled = 1

    def empty(
        self, *shape: int, dtype: torch.dtype = torch.float32, channels_last: bool = False
    ) -> Ref:
        """New memory, which lasts until the last operator that reads it has run."""
        strides = _channels_last_strides(shape) if channels_last else contiguous_strides(shape)
        return self.block(shape, strides, dtype, math.prod(shape) * dtype.itemsize)

    def launch(self, chains: Sequence[bytes], extra_scratch: int = 0) -> None:
        """As `jit.launch.launch`, when the launches before it have finished."""
        self._launches.append(chains)
        self._extra_scratch = max(self._extra_scratch, extra_scratch)

    def keep(self, *owners: object) -> None:
        """Keep alive what the calls hold real addresses of, such as a layout of a weight."""
        self._alive += owners

    def owns(self, ref: Ref) -> bool:
        """Whether this recording made it, so that its last reader may overwrite it."""
        return self.locate(ref)[2] > 0

    def copy(self, pairs: Sequence[tuple[Ref, Ref]]) -> None:
        """In one launch, fill each target from a source of its shape and dtype."""
        parts = threads_for(sum(target.numel() for target, _ in pairs) * _WORK_PER_COPIED)
        shares = zip(*(_copy_chains(target, source, parts) for target, source in pairs))
        self.launch([b"".join(share) for share in shares])

    # The rest is for the code that drives the rules.

    def block(self, shape: Sizes, strides: Sizes, dtype: torch.dtype, size: int = 0) -> Ref:
        address = FIRST_BLOCK + (len(self._sizes) << BLOCK_BITS)
        self._sizes.append(size)
        self._firsts.append(len(self._launches))
        self._lasts.append(0)
        return Ref(self, address, shape, strides, dtype)

    def locate(self, ref: Ref) -> tuple[int, int, int]:
        """Its block, its offset and the block's size, in bytes. That of an input is 0."""
        if ref.address >= 0:
            return 0, 0, 0
        block, offset = divmod(ref.address - FIRST_BLOCK, 1 << BLOCK_BITS)
        return block, offset, self._sizes[block]

    def used(self, refs: Sequence[Ref]) -> None:
        """An operator has been recorded, which read these and what it allocated."""
        now = len(self._launches)
        self._lasts[self._settled :] = [now] * (len(self._lasts) - self._settled)
        self._settled = len(self._lasts)
        for ref in refs:
            if ref.address < 0:
                self._lasts[(ref.address - FIRST_BLOCK) >> BLOCK_BITS] = now

    def finish(self, given: Sequence[int], threads: int) -> Recording:
        """`given` lists the blocks whose addresses each replay brings. The others are planned."""
        homes = {block: (base, 0) for base, block in enumerate(given, _ARENA + 1)} | {0: (_RUN, 0)}
        planned = [block for block in range(len(self._sizes)) if block not in homes]
        sizes = (padded(-(-self._sizes[block] // FLOAT_BYTES)) for block in planned)
        lives = ((self._firsts[block], self._lasts[block]) for block in planned)
        offsets, arena = plan_memory(zip(sizes, lives))
        homes.update((block, (_ARENA, at * FLOAT_BYTES)) for block, at in zip(planned, offsets))
        chains = [chain + END_OF_CHAIN for launch in self._launches for chain in launch]
        functions = map(library_function, ("omp_get_thread_num", "sched_yield"))
        program = array("q", [*functions, len(self._launches), len(chains), len(homes)])
        program.extend(accumulate(map(len, self._launches)))
        program.extend([0, *accumulate(len(chain) // 8 for chain in chains)][:-1])
        for block in range(len(homes)):
            base, offset = homes[block]
            program.extend((base, offset - FIRST_BLOCK - (block << BLOCK_BITS)))
        program.frombytes(b"".join(chains))
        if len(chains) == len(self._launches):
            threads = 1
        return Recording(program, len(chains), threads, self._extra_scratch, arena, self._alive)


def _copy_chains(target: Ref, source: Ref, parts: int) -> list[bytes]:
    words, odd = divmod(target.dtype.itemsize, FLOAT_BYTES)
    if odd or (target.shape, target.dtype) != (source.shape, source.dtype):
        raise Unsupported("only tensors of one shape, with items of 4 or 8 bytes, are copied")
    if not target.numel():
        return [b""] * parts
    strides = zip(target.shape, target.strides, source.strides)
    axes = [(size, to * words, given * words) for size, to, given in strides]
    merged = [(words, 1, 1)] if words > 1 else []
    for size, to, given in sorted((each for each in axes if each[0] > 1), key=lambda each: each[1]):
        if merged and (to, given) == (merged[-1][0] * merged[-1][1], merged[-1][0] * merged[-1][2]):
            merged[-1] = size * merged[-1][0], *merged[-1][1:]
        else:
            merged.append((size, to, given))
    if len(merged) > 1 and merged[0][0] < 8 <= merged[1][0] and merged[0][1:] != (1, 1):
        merged[:2] = merged[1], merged[0]  # A short innermost loop is mostly overhead.
    merged += [(1, 0, 0)] * (3 - len(merged))
    inner, outer = merged[2::-1], merged[3:]
    cut = max(range(3), key=lambda axis: (inner[axis][0] >= 4 * parts, -axis))
    size, to, given = inner[cut]
    starts = [
        [sum(index * axis[side] for index, axis in zip(indices, outer)) for side in (1, 2)]
        for indices in product(*(range(axis[0]) for axis in outer))
    ]
    chains = []
    for first, last in even_spans(size, parts):
        inner[cut] = last - first, to, given
        calls = (
            _COPY.call(
                target.address + (at + first * to) * FLOAT_BYTES,
                source.address + (start + first * given) * FLOAT_BYTES,
                *inner[0],
                *inner[1],
                *inner[2],
            )
            for at, start in starts
        )
        chains.append(b"".join(calls))
    return chains
