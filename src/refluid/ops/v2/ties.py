"""Operators whose gradient differs from Fluid's only where values are equal."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.shapes import like_input
from refluid.ir import VarSpec
from refluid.ops.vision.windows import Sizes, Windows, sliding_windows


class _MaxPoolTies(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, maxima: Tensor, x: Tensor, ksize: Sizes, strides: Sizes, windows: Windows
    ) -> Tensor:
        ctx.save_for_backward(maxima, x)
        ctx.window_args = ksize, strides, windows
        return maxima.view_as(maxima)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        maxima, x = ctx.saved_tensors
        ksize, strides, windows = ctx.window_args
        x = windows.pad(x) if any(windows.before + windows.after) else x
        total = torch.zeros_like(x)
        for corner in product(*map(range, ksize)):
            axes = zip(corner, windows.output, strides)
            at: Any = (
                ...,
                *(slice(first, first + count * step, step) for first, count, step in axes),
            )
            total[at].addcmul_(grad, x[at] == maxima)
        return None, windows.crop(total), None, None, None


def _max_pool_ties_shape(maxima: VarSpec) -> VarSpec:
    return maxima


@operator("Maxima, X -> Out", infer=_max_pool_ties_shape, lod_from="Maxima", no_grad=["Maxima"])
def v2_max_pool_ties(
    maxima: Tensor,
    x: Tensor,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    ceil_mode: bool,
) -> Tensor:
    """The Maxima that pooling found in X. Every pixel equal to one gets its whole gradient."""
    windows = sliding_windows(x.shape[2:], ksize, strides, paddings, ceil_mode=ceil_mode)
    return _MaxPoolTies.apply(maxima.detach(), x, ksize, strides, windows)


@operator("X -> Out", infer=like_input, lod_from="X")
def v2_clip(x: Tensor, *, min: float, max: float) -> Tensor:
    """Clamp each value. One that lies on a bound keeps its gradient."""
    clamped = x.detach().clamp(min, max)
    return x.where(clamped == x, clamped)
