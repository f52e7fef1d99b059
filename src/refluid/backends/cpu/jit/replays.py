"""Lets a kernel record its launches once for each set of shapes, and replay them at each call."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

import torch

from refluid.backends.cpu.jit.recorder import Recorder, Recording, Sizes, contiguous_strides
from refluid.core.forking import usable_threads

# It takes a recorder, a Ref for each shape in a list, and the options.
Record = Callable[..., object]


def replay(
    record: Record, addresses: Sequence[int], shapes: tuple[Sizes, ...], *options: Hashable
) -> None:
    """Run what `record` launches, on the contiguous float32 tensors that lie at the addresses."""
    _recording(record, shapes, options, torch.get_num_threads()).replay(addresses)


@lru_cache(maxsize=1024)
def _recording(
    record: Record, shapes: tuple[Sizes, ...], options: tuple[Hashable, ...], threads: int
) -> Recording:
    recorder = Recorder()
    given = [recorder.block(shape, contiguous_strides(shape), torch.float32) for shape in shapes]
    record(recorder, given, *options)
    recorder.used([])
    return recorder.finish([recorder.locate(ref)[0] for ref in given], usable_threads(threads))
