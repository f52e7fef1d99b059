"""From logits to a cross entropy and back, without storing the probabilities."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import NativeRoutine, address, even_spans, launch, threads_for
from refluid.core.checks import check_indices
from refluid.core.dispatch import higher_order_by
from refluid.ops.nn.softmax import WIDEST_GAP, check_label_count, sparse_softmax_loss

_LOSS, _GRADIENT = NativeRoutine("softmax.loss"), NativeRoutine("softmax.gradient")
_FEWEST_VALUES = 16_000
_WORK_PER_VALUE = 16


def _is_large(logits: Tensor, labels: Tensor, *, ignore_index: int) -> bool:
    return logits.numel() >= _FEWEST_VALUES


@sparse_softmax_loss.kernel("cpu", torch.float32, when=_is_large, exempt=["Label"])
def _sparse_softmax_loss(logits: Tensor, labels: Tensor, *, ignore_index: int) -> Tensor:
    check_label_count(logits, labels)
    check_indices("label", labels, logits.shape[1], ignore_index)
    labels = labels.to("cpu", torch.int64).contiguous()
    return _SoftmaxLoss.apply(logits.contiguous(), labels, ignore_index)


def _launch(routine: NativeRoutine, logits: Tensor, labels: Tensor, *rest: float) -> None:
    rows, width = logits.shape
    spans = even_spans(rows, threads_for(rows * width * _WORK_PER_VALUE))
    launch([routine.call(*span, width, address(logits), address(labels), *rest) for span in spans])


def _loss_again(ctx: Any) -> tuple[Callable[..., Tensor], Sequence[Tensor]]:
    return partial(sparse_softmax_loss, ignore_index=ctx.ignored), ctx.saved_tensors[:2]


class _SoftmaxLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, ignored: int) -> Tensor:
        out, moments = logits.new_empty(len(logits)), logits.new_empty(len(logits), 2)
        _launch(_LOSS, logits, labels, ignored, address(moments), WIDEST_GAP, address(out))
        ctx.ignored = ignored
        # A fed array is shared with its owner, who could change a label after it was checked.
        ctx.save_for_backward(logits, labels.clone(), moments)
        return out

    @staticmethod
    @higher_order_by(_loss_again)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        logits, labels, moments = ctx.saved_tensors
        tensors = moments, grad.contiguous(), torch.empty_like(logits)
        _launch(_GRADIENT, logits, labels, ctx.ignored, *map(address, tensors))
        return tensors[-1], None, None
