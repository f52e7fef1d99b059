"""Operators of click models whose "gradients" carry a batch's statistics to the optimizer."""

from typing import Any

import torch
from torch import Tensor

from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.sequence.rows import take


class _FixedGradient(torch.autograd.Function):
    """Passes `out` on. A gradient that reaches it gives `source` the gradient `value`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(out: Tensor, source: Tensor, value: Tensor) -> Tensor:
        return out.view_as(out)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[2])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        return grad, ctx.saved_tensors[0], None


def _needs_grad(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)


def _cvm_shape(x: VarSpec, *, use_cvm: bool) -> VarSpec:
    require_shape("X", floats(x).shape, (-1, -1))
    rows, width = x.shape
    require(width < 0 or width >= 2, "X must start with two columns: shows and clicks")
    return x if use_cvm else x.with_shape(rows, width - 2 if width >= 0 else -1)


@operator("X, CVM -> Y", infer=_cvm_shape, lod_from="X", no_grad=["CVM"])
def cvm(x: Ragged, counts: Tensor, *, use_cvm: bool = True) -> Tensor:
    """Turn the first two columns into log(shows + 1) and the log of the click rate, or drop them.

    Their gradient is the sample's row of CVM.
    """
    head, out = x.rows[:, :2], x.rows[:, 2:]
    if use_cvm:
        shows, clicks = head.detach().log1p().split(1, dim=1)
        out = torch.cat([shows, clicks - shows, out], dim=1)
    if not _needs_grad(head):
        return out
    samples = x.sequences.count if x.lod else len(head)
    require_shape("CVM", counts.shape, (samples, 2))
    counts = take(counts, x.sequences.segment_ids) if x.lod else counts
    return _FixedGradient.apply(out, head, counts.detach().to(head.dtype))


def _data_norm_shape(x: VarSpec, *columns: VarSpec | None, slot_dim: int) -> tuple[VarSpec, ...]:
    require_shape("X", floats(x).shape, (-1, -1))
    width = x.shape[1]
    for each in filter(None, columns):
        require_shape("a statistic, scale or bias", each.shape, (width,))
    fits = slot_dim <= 0 or width < 0 or width % slot_dim == 0
    require(fits, f"slots of {slot_dim} do not fill {width} columns")
    return x, x.with_shape(width), x.with_shape(width)


@operator(
    "X, BatchSize, BatchSum, BatchSquareSum, scale_w, bias -> Y, Means, Scales",
    infer=_data_norm_shape,
    lod_from={"Y": "X"},
)
def data_norm(
    x: Tensor,
    size: Tensor,
    sums: Tensor,
    squares: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float = 1e-4,
    slot_dim: int = -1,
    enable_scale_and_shift: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """`(x - sums / size) * sqrt(size / squares)`. The three get the batch's own as gradients.

    With `slot_dim`, a run of that many columns that starts with 0 is absent, and gives zeros.
    """
    require(0 <= epsilon <= 0.0010001, f"epsilon must be from 0 to 0.001, not {epsilon}")
    means, scales = (sums / size).detach(), (size / squares).detach().sqrt()
    out = (x - means) * scales
    if enable_scale_and_shift:
        require(weight is not None and bias is not None, "it needs the inputs scale_w and bias")
        assert weight is not None and bias is not None
        out = out * weight + bias
    present = None
    if slot_dim > 0:
        present = (x[:, ::slot_dim].abs() >= 1e-7).repeat_interleave(slot_dim, dim=1)
        # Without a scale and shift, the original passes a gradient to absent slots too.
        out = out.where(present, 0 if enable_scale_and_shift else out - out.detach())
    if _needs_grad(size, sums, squares):
        batch = _statistics(x.detach(), means, present, epsilon)
        out = _FixedGradient.apply(out, torch.stack([size, sums, squares]), torch.stack(batch))
    return out, means, scales


def _statistics(x: Tensor, means: Tensor, present: Tensor | None, epsilon: float) -> list[Tensor]:
    """Each column's count, sum and squared deviations. With slots, they are for one sample."""
    deviations = (x - means).square()
    if present is None:
        return [torch.full_like(means, len(x)), x.sum(0), deviations.sum(0) + len(x) * epsilon]
    counts = present.sum(0, dtype=x.dtype)
    sums, squares = ((each * present).sum(0) / counts.clamp(min=1) for each in (x, deviations))
    return [counts.clamp(max=1), sums, squares + counts * epsilon]
