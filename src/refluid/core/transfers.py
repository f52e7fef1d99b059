"""Moves numbers between the host and a device without making the host wait, where it can.

Integers that were sent to a device are remembered, so checking fed ids or reading a shape back
costs no round trip.
"""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from refluid.ir import Level

_SENT = "_refluid_sent"
_MOST_LEVEL_ARRAYS = 256


class _LevelArrays(threading.local):
    """What this thread has lately uploaded of LoDs, the least recently used first."""

    def __init__(self) -> None:
        self.tensors: dict[Hashable, Tensor] = {}
        self.bounded = True


_uploaded = _LevelArrays()


def to_device(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """A tensor on the device, which shares the memory of `values` if they are already there."""
    source = torch.as_tensor(values)
    if source.device == device:
        return source
    if not source.is_cpu:
        return source.to(device)
    # Only a copy from pinned memory is asynchronous. Torch reuses the block once it has been read.
    pinned = torch.empty(source.shape, dtype=source.dtype, device="cpu", pin_memory=True)
    sent = pinned.copy_(source).to(device, non_blocking=True)
    if not sent.is_floating_point() and not sent.is_inference():
        setattr(sent, _SENT, (pinned, sent._version))
    return sent


def level_array(
    level: Level, array: str | Callable[..., np.ndarray], device: torch.device, *arguments: Hashable
) -> Tensor:
    """An attribute of a level, or `array(level, *arguments)`, on a device and to be read only.

    It is uploaded once for all the operators of a batch, and for all levels that are equal.
    """
    if device.type == "cpu":
        return torch.as_tensor(_derived(level, array, arguments))
    tensors, key = _uploaded.tensors, (level.offsets.tobytes(), array, device, arguments)
    if (found := tensors.pop(key, None)) is None:
        with torch.inference_mode(False):
            found = to_device(_derived(level, array, arguments), device)
        if _uploaded.bounded and len(tensors) >= _MOST_LEVEL_ARRAYS:
            del tensors[next(iter(tensors))]
    tensors[key] = found
    return found


def _derived(
    level: Level, array: str | Callable[..., np.ndarray], arguments: tuple[Hashable, ...]
) -> np.ndarray:
    return getattr(level, array) if isinstance(array, str) else array(level, *arguments)


@contextmanager
def keeping_level_arrays(tensors: dict[Hashable, Tensor]) -> Iterator[None]:
    """Have `level_array` use this cache and drop nothing, as a CUDA graph keeps the addresses."""
    before = _uploaded.tensors, _uploaded.bounded
    _uploaded.tensors, _uploaded.bounded = tensors, False
    try:
        yield
    finally:
        _uploaded.tensors, _uploaded.bounded = before


def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy many tensors within a device, in one launch for each dtype."""
    for dtype in dict.fromkeys(target.dtype for target in targets):
        alike = [pair for pair in zip(targets, sources, strict=True) if pair[0].dtype is dtype]
        torch._foreach_copy_([target for target, _ in alike], [source for _, source in alike])


def clone_all(tensors: Sequence[Tensor]) -> list[Tensor]:
    clones = list(map(torch.empty_like, tensors))
    copy_all(clones, tensors)
    return clones


def known_on_host(tensor: Tensor) -> Tensor | None:
    """The numbers on the host, to be read only, if that takes no wait."""
    if tensor.is_cpu:
        return tensor
    whole = tensor if tensor._base is None else tensor._base
    source, version = getattr(whole, _SENT, (None, None))
    if source is None or version != tensor._version or source.dtype != tensor.dtype:
        return None
    return source.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def to_host(tensor: Tensor) -> Tensor:
    """The numbers on the host, to be read only. It waits unless they are as they were sent."""
    known = known_on_host(tensor)
    return tensor.cpu() if known is None else known
