"""Uploads a loader's next batches while the device works on the present one."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle

import torch

from refluid.core.transfers import to_device
from refluid.runtime.lod_tensor import LoDTensor

Batch = list[LoDTensor]


def uploaded(batches: Iterable[Batch], devices: Sequence[torch.device]) -> Iterator[Batch]:
    """The batches on each device in turn. This thread uses them, and another one iterates."""
    # Torch hands out each priority's streams in a ring, so this one is never a capture's.
    streams = [(torch.cuda.Stream(x, priority=-1), torch.cuda.current_stream(x)) for x in devices]
    turns = cycle(zip(devices, streams))
    return (_upload(batch, device, *pair) for batch, (device, pair) in zip(batches, turns))


def _upload(
    batch: Batch, device: torch.device, copying: torch.cuda.Stream, computing: torch.cuda.Stream
) -> Batch:
    values, sent = [tensor.value for tensor in batch], []
    with torch.cuda.stream(copying):
        for rows, lod in values:
            if isinstance(rows, torch.Tensor) and rows.is_cpu:
                rows = to_device(rows, device)
                rows.record_stream(computing)  # Or the next upload could take its memory too soon.
            sent.append(LoDTensor.wrap(rows, lod))
    copying.synchronize()
    return sent
