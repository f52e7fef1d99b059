"""The hyperbolic tangent, which torch computes several times slower on some processors."""

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import NativeRoutine, address, launch, padded, threads_for
from refluid.core.vjp import differentiated_by_vjp
from refluid.ops.math.activations import tanh

_TANH = NativeRoutine("pointwise.tanh")
_FEWEST_VALUES = 16_000
_WORK_PER_VALUE = 16


@tanh.kernel("cpu", torch.float32, when=lambda x: x.numel() >= _FEWEST_VALUES and x.is_contiguous())
@differentiated_by_vjp(tanh)
def _tanh(x: Tensor) -> Tensor:
    out, count = torch.empty_like(x), x.numel()
    share = padded(-(-count // threads_for(count * _WORK_PER_VALUE)))
    parts = ((start, min(share, count - start)) for start in range(0, count, share))
    launch([_TANH.call(address(x, start), address(out, start), size) for start, size in parts])
    return out
