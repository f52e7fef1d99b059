"""The hyperbolic tangent, which torch computes several times slower on some processors."""

from typing import Any

import torch
from torch import Tensor

from refluid.core.dispatch import needs_grad, supports_kernel
from refluid.kernels.launch import Routine, address, launch, padded, threads_for

_TANH = Routine("pointwise.tanh")
_FEWEST_VALUES = 16_000
_WORK_PER_VALUE = 16


def tanh(x: Tensor) -> Tensor:
    if not (supports_kernel(x) and x.numel() >= _FEWEST_VALUES and x.is_contiguous()):
        return x.tanh()
    return _Tanh.apply(x) if needs_grad(x) else _native(x)


def _native(x: Tensor) -> Tensor:
    out, count = torch.empty_like(x), x.numel()
    share = padded(-(-count // threads_for(count * _WORK_PER_VALUE)))
    parts = ((start, min(share, count - start)) for start in range(0, count, share))
    launch([_TANH.call(address(x, start), address(out, start), size) for start, size in parts])
    return out


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        out = _native(x)
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward.default(grad, *ctx.saved_tensors)
