"""Cross entropies and their gradients. From logits, they store no probabilities."""

from array import array
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import NativeRoutine, even_spans, launch, threads_for
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.core.checks import check_indices, check_size
from refluid.core.dispatch import KernelFunction, higher_order_by
from refluid.core.primitive import Primitive
from refluid.ir import VarSpec, VarType
from refluid.ops.nn.softmax import (
    WIDEST_GAP,
    cross_entropy,
    cross_entropy2,
    softmax_loss,
)
from refluid.ops.nn.softmax_grads import cross_entropy_grad, softmax_loss_grad

_LOSS, _GRADIENT = NativeRoutine("softmax.loss"), NativeRoutine("softmax.gradient")
_PICKED_LOSS = NativeRoutine("softmax.picked_loss")
_WORK_PER_VALUE = 16


def _chains(
    routine: NativeRoutine, logits: Any, labels: Any, ignored: int, refused: int, *rest: float
) -> list[bytes]:
    rows, width = labels.numel(), logits.shape[-1]
    given = width, logits.data_ptr(), labels.data_ptr(), ignored, refused, *rest
    spans = even_spans(rows, threads_for(rows * width * _WORK_PER_VALUE))
    return [routine.call(*span, *given) for span in spans]


def _launch(
    routine: NativeRoutine, logits: Tensor, labels: Tensor, ignored: int, *rest: Any
) -> None:
    refused = array("q", [0])
    launch(_chains(routine, logits, labels, ignored, refused.buffer_info()[0], *rest))
    if refused[0]:
        check_indices("label", labels, logits.shape[-1], ignored)


def _fits(logits: Any, labels: Any) -> bool:
    """Whether there is an integer of 8 bytes for each row."""
    return labels.dtype is torch.int64 and labels.numel() * logits.shape[-1] == logits.numel()


def _is_native(logits: Tensor, labels: Tensor) -> bool:
    return logits.numel() > 0 and labels.is_cpu and _fits(logits, labels)


def _has_row_labels(
    logits: Tensor, label: Tensor, *, soft_label: bool, axis: int, **_: Any
) -> bool:
    if soft_label or axis not in (-1, logits.ndim - 1) or not 0 < label.ndim <= logits.ndim:
        return False
    return _is_native(logits, label)


@softmax_loss.kernel("cpu", torch.float32, when=_has_row_labels, exempt=["Label"])
def _softmax_loss(logits: Tensor, label: Tensor, *, ignore_index: int, **_: Any) -> Tensor:
    return _SoftmaxLoss.apply(logits.contiguous(), label.contiguous(), ignore_index)


@softmax_loss_grad.kernel(
    "cpu", torch.float32, when=lambda _, x, labels, **__: _is_native(x, labels), exempt=["Label"]
)
def _softmax_loss_grad(grad: Tensor, logits: Tensor, label: Tensor, *, ignore_index: int) -> Tensor:
    check_size("the gradient", grad, label.numel())
    grad, logits, label = grad.contiguous(), logits.contiguous(), label.contiguous()
    out = torch.empty_like(logits)
    _launch(_GRADIENT, logits, label, ignore_index, grad.data_ptr(), out.data_ptr())
    return out


def _has_hard_labels(logits: VarSpec, label: VarSpec, *, soft_label: bool, axis: int) -> bool:
    plain = not soft_label and axis in (-1, logits.rank - 1) and label.rank <= logits.rank
    return plain and label.dtype is VarType.INT64


def _picks(x: VarSpec, label: VarSpec, *, soft_label: bool = False) -> bool:
    return _has_hard_labels(x, label, soft_label=soft_label, axis=-1)


def _loss_command(
    routine: NativeRoutine, recorder: Recorder, x: Ref, label: Ref, ignored: int, *gap: float
) -> Ref:
    if not _fits(x, label):
        return NotImplemented
    out = recorder.empty(*label.shape)
    recorder.launch(_chains(routine, x, label, ignored, recorder.refused, *gap, out.address))
    return out


@softmax_loss.command(when=_has_hard_labels, exempt=["Label"])
def _of_logits(recorder: Recorder, logits: Ref, label: Ref, *, ignore_index: int) -> Ref:
    return _loss_command(_LOSS, recorder, logits, label, ignore_index, WIDEST_GAP)


@cross_entropy.command(when=_picks, exempt=["Label"])
@cross_entropy2.command(when=_picks, exempt=["Label"])
def _of_probs(recorder: Recorder, probs: Ref, label: Ref, *, ignore_index: int) -> Ref:
    return _loss_command(_PICKED_LOSS, recorder, probs, label, ignore_index)


def _define_grad_command(op: Primitive, routine: NativeRoutine) -> None:
    @op.command(when=lambda _, x, label: label.dtype is VarType.INT64, exempt=["Label"])
    def record(recorder: Recorder, grad: Ref, x: Ref, label: Ref, *, ignore_index: int) -> Ref:
        if not _fits(x, label) or grad.numel() != label.numel():
            return NotImplemented
        out = recorder.empty(*x.shape)
        given = x, label, ignore_index, recorder.refused
        recorder.launch(_chains(routine, *given, grad.address, out.address))
        return out


_define_grad_command(softmax_loss_grad, _GRADIENT)
_define_grad_command(cross_entropy_grad, NativeRoutine("softmax.picked_gradient"))


def _loss_again(ctx: Any) -> tuple[Callable[..., Tensor], Sequence[Tensor]]:
    return partial(softmax_loss, ignore_index=ctx.ignored), ctx.saved_tensors


class _SoftmaxLoss(KernelFunction):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, ignored: int) -> Tensor:
        out, ctx.ignored = logits.new_empty(labels.shape), ignored
        _launch(_LOSS, logits, labels, ignored, WIDEST_GAP, out.data_ptr())
        # A fed array is shared with its owner, who could change a label before the backward pass.
        ctx.save_for_backward(logits, labels.clone())
        return out

    @staticmethod
    @higher_order_by(_loss_again)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _softmax_loss_grad(grad, *ctx.saved_tensors, ignore_index=ctx.ignored), None, None
