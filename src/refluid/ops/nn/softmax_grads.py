"""The gradients of softmax, and of the cross entropies with hard labels."""

from typing import Any

import torch
from torch import Tensor

from refluid.core.checks import checked_indices
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag, operator
from refluid.ops.nn.softmax import (
    check_label_count,
    cross_entropy,
    cross_entropy2,
    softmax,
    softmax_loss,
    softmax_with_cross_entropy,
)

_gradient_op = operator(
    "Grad, X, Label -> Out", infer=lambda grad, x: x, no_grad=True, tags={Tag.FRESH}, internal=True
)


@operator("Grad, Out -> X", infer=lambda grad, out: out, tags={Tag.FRESH}, internal=True)
def softmax_grad(grad: Tensor, out: Tensor, *, axis: int) -> Tensor:
    return torch._softmax_backward_data(grad, out, axis, out.dtype)


def _by_rows(grad: Tensor, x: Tensor, label: Tensor, ignored: int) -> tuple[Tensor, ...]:
    """A matrix, and as columns: its gradient, where that is not ignored, and a label in range."""
    rows, labels = x.reshape(-1, x.shape[-1]), label.reshape(-1)
    check_label_count(rows, labels)
    labels = checked_indices("label", labels, rows.shape[1], ignored).long()[:, None]
    kept = labels != ignored
    return rows, grad.reshape(-1, 1), kept, labels * kept


@_gradient_op
def softmax_loss_grad(grad: Tensor, logits: Tensor, label: Tensor, *, ignore_index: int) -> Tensor:
    rows, grad, kept, labels = _by_rows(grad, logits, label, ignore_index)
    grad = grad.where(kept, 0)
    return rows.softmax(1).mul_(grad).scatter_add_(1, labels, -grad).view(logits.shape)


@_gradient_op
def cross_entropy_grad(grad: Tensor, x: Tensor, label: Tensor, *, ignore_index: int) -> Tensor:
    rows, grad, kept, labels = _by_rows(grad, x, label, ignore_index)
    picked = (-grad / rows.gather(1, labels)).where(kept, 0)
    return rows.new_zeros(rows.shape).scatter_(1, labels, picked).view(x.shape)


@softmax.vjp
def _softmax_vjp(grad: Any, out: Any, *, axis: int) -> Any:
    return bind(softmax_grad, grad, out, axis=axis)


@cross_entropy.vjp
@cross_entropy2.vjp
def _cross_entropy_vjp(
    grad: Any, x: Any, label: Any, *, ignore_index: int, soft_label: bool = False
) -> Any:
    if soft_label:
        return NotImplemented
    return bind(cross_entropy_grad, grad, x, label, ignore_index=ignore_index)


@softmax_loss.vjp
def _softmax_loss_vjp(
    grad: Any, logits: Any, label: Any, *, soft_label: bool, ignore_index: int, axis: int
) -> Any:
    if soft_label or axis not in (-1, logits.spec.rank - 1):
        return NotImplemented
    return bind(softmax_loss_grad, grad, logits, label, ignore_index=ignore_index)


@softmax_with_cross_entropy.vjp
def _softmax_with_cross_entropy_vjp(grad: Any, logits: Any, label: Any, **attrs: Any) -> Any:
    return _softmax_loss_vjp(grad[1], logits, label, **attrs)
