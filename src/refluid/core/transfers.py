"""Moves numbers between the host and a device without making the host wait, where it can.

Integers that were sent to a device are remembered, so checking fed ids or reading a shape back
costs no round trip.
"""

import numpy as np
import torch
from torch import Tensor

_SENT = "_refluid_sent"


def to_device(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """A tensor on the device, which shares the memory of `values` if they are already there."""
    source = torch.as_tensor(values)
    if source.device == device:
        return source
    if not source.is_cpu:
        return source.to(device)
    source = source.contiguous()
    # A copy from pageable memory has read its source by the time that it returns.
    sent = source.to(device, non_blocking=not source.is_pinned())
    if not sent.is_floating_point() and not sent.is_inference():
        setattr(sent, _SENT, (source, sent._version))
    return sent


def to_host(tensor: Tensor) -> Tensor:
    """The numbers on the host, to be read only. It waits unless they are as they were sent."""
    if tensor.is_cpu:
        return tensor
    whole = tensor if tensor._base is None else tensor._base
    source, version = getattr(whole, _SENT, (None, None))
    if source is None or version != tensor._version or source.dtype != tensor.dtype:
        return tensor.cpu()
    start = source.storage_offset() + tensor.storage_offset()
    return source.as_strided(tensor.shape, tensor.stride(), start)
