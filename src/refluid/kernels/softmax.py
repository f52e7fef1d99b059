"""From logits to a cross entropy and back, without storing the probabilities."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.checks import check_indices
from refluid.core.dispatch import first_order, supports_kernel
from refluid.errors import EnforceNotMet
from refluid.kernels.launch import Routine, address, even_spans, launch, threads_for

# Fluid lets no logit fall further than this below the greatest, so no probability is ever zero.
# Floors are written off the tape: as there, the gradient then comes from the floored result.
WIDEST_GAP = 64.0

_LOSS, _GRADIENT = Routine("softmax.loss"), Routine("softmax.gradient")
_FEWEST_VALUES = 16_000
_WORK_PER_VALUE = 16


def softmax_loss(logits: Tensor, labels: Tensor, ignored: int) -> Tensor:
    """For each row of a matrix, minus the log of its label's softmax. An ignored row costs 0."""
    if supports_kernel(logits) and logits.numel() >= _FEWEST_VALUES:
        _check_count(logits, labels)
        check_indices("label", labels, logits.shape[1], ignored)
        return _Loss.apply(logits.contiguous(), labels.to("cpu", torch.int64).contiguous(), ignored)
    logs = torch.log_softmax(logits, 1)
    loss = nll_loss(logs, labels, ignored)
    # Asking whether any loss needs the cap saves work on the CPU, but would stall a device.
    if loss.numel() and not (supports_kernel(loss) and loss.detach().max().item() <= WIDEST_GAP):
        loss.detach().clamp_max_(WIDEST_GAP - logs.detach().amax(1))
    return loss


def nll_loss(rows: Tensor, labels: Tensor, ignored: int) -> Tensor:
    """Minus the value that each label picks from its row, or 0 if it is ignored."""
    _check_count(rows, labels)
    if not labels.is_cpu or labels.dtype != torch.int64:
        # On a GPU a bad label would end the process. On the CPU torch raises, so checking can wait.
        check_indices("label", labels, rows.shape[1], ignored)
        labels = labels.long()
    try:
        return F.nll_loss(rows, labels, ignore_index=ignored, reduction="none")
    except (IndexError, RuntimeError):
        check_indices("label", labels, rows.shape[1], ignored)
        raise


def _check_count(rows: Tensor, labels: Tensor) -> None:
    if labels.shape != rows.shape[:1]:
        raise EnforceNotMet(f"there are {labels.numel()} labels for {len(rows)} rows")


def _launch(routine: Routine, logits: Tensor, labels: Tensor, *rest: float) -> None:
    rows, width = logits.shape
    spans = even_spans(rows, threads_for(rows * width * _WORK_PER_VALUE))
    launch([routine.call(*span, width, address(logits), address(labels), *rest) for span in spans])


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, ignored: int) -> Tensor:
        out, moments = logits.new_empty(len(logits)), logits.new_empty(len(logits), 2)
        _launch(_LOSS, logits, labels, ignored, address(moments), WIDEST_GAP, address(out))
        ctx.ignored = ignored
        # A fed array is shared with its owner, who could change a label after it was checked.
        ctx.save_for_backward(logits, labels.clone(), moments)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        logits, labels, moments = ctx.saved_tensors
        tensors = moments, grad.contiguous(), torch.empty_like(logits)
        _launch(_GRADIENT, logits, labels, ctx.ignored, *map(address, tensors))
        return tensors[-1], None, None
