"""Softmax, and the cross entropies that follow it."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.checks import check_indices, checked_indices
from refluid.core.dtypes import floats, floats_along_axis
from refluid.core.modes import is_transformed
from refluid.core.primitive import operator
from refluid.core.shapes import axis_of, require_shape
from refluid.errors import EnforceNotMet
from refluid.ir import VarSpec
from refluid.ops.autodiff.surrogates import with_gradient_of

# Fluid lets no logit fall further than this below the greatest, so no probability is ever zero.
# Floors are written off the tape: as there, the gradient then comes from the floored result.
WIDEST_GAP = 64.0
_LEAST_RATIO = math.exp(-WIDEST_GAP)
_LOG_OF_ZERO = -1e20


def _clamped_logits(x: Tensor, axis: int) -> Tensor:
    shifted = x - x.detach().amax(axis, keepdim=True)
    return with_gradient_of(shifted, shifted.clamp_min(-WIDEST_GAP))


@operator("X -> Out", infer=floats_along_axis, lod_from="X")
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    if is_transformed():  # It cannot follow a write through `.data`.
        return torch.softmax(_clamped_logits(x, axis), axis)
    out = torch.softmax(x, axis)
    if out.numel():
        values = out.data
        values.clamp_min_(values.amax(axis, keepdim=True).mul_(_LEAST_RATIO))
    return out


def _loss_shape(x: VarSpec, label: VarSpec, *, soft_label: bool, axis: int = -1) -> VarSpec:
    floats(x)
    axis = axis_of(axis, x.rank)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    if not soft_label and label.rank == axis == x.rank - 1:
        shape = shape[:-1]
    require_shape("Label", label.shape, x.shape if soft_label else shape)
    return x.with_shape(*shape)


def _check_soft_labels(x: Tensor, label: Tensor) -> None:
    if label.shape != x.shape or not label.is_floating_point():
        raise EnforceNotMet(f"soft labels must be floats of shape {list(x.shape)}")


def nll_loss(rows: Tensor, labels: Tensor, *, ignore_index: int) -> Tensor:
    """Minus the value that each label picks from its row, or 0 if it is ignored."""
    check_label_count(rows, labels)
    if not labels.is_cpu or labels.dtype != torch.int64:
        # On a GPU a bad label would end the process. On the CPU torch raises, so checking can wait.
        labels = checked_indices("label", labels, rows.shape[1], ignore_index).long()
    try:
        return F.nll_loss(rows, labels, ignore_index=ignore_index, reduction="none")
    except (IndexError, RuntimeError):
        check_indices("label", labels, rows.shape[1], ignore_index)
        raise


def check_label_count(rows: Tensor, labels: Tensor) -> None:
    if labels.shape != rows.shape[:1]:
        raise EnforceNotMet(f"there are {labels.numel()} labels for {len(rows)} rows")


def _hard_loss(logits: Tensor, labels: Tensor, *, ignore_index: int) -> Tensor:
    """For each row of a matrix, minus the log of its label's softmax. An ignored row costs 0."""
    logs = torch.log_softmax(logits, 1)
    loss = nll_loss(logs, labels, ignore_index=ignore_index)
    # Asking whether any loss needs the cap saves work on the CPU, but would stall a device.
    may_ask = loss.is_cpu and not is_transformed()
    if loss.numel() and not (may_ask and loss.detach().max().item() <= WIDEST_GAP):
        loss.detach().clamp_max_(WIDEST_GAP - logs.detach().amax(1))
    return loss


def _by_rows(loss: Callable[..., Tensor], x: Tensor, label: Tensor, ignored: int) -> Tensor:
    rows = x if x.ndim == 2 else x.reshape(-1, x.shape[-1])
    return loss(rows, label.reshape(-1), ignore_index=ignored).view(label.shape)


def _finite_log(x: Tensor) -> Tensor:
    logs = x.log()
    logs.detach().clamp_min_(max(_LOG_OF_ZERO, torch.finfo(x.dtype).min))
    return logs


def _cross_entropy2_shape(x: VarSpec, label: VarSpec) -> VarSpec:
    return _loss_shape(x, label, soft_label=False).with_shape(*label.shape)


@operator(
    "X, Label -> Y",
    infer=_cross_entropy2_shape,
    lod_from="X",
    scratch=["XShape", "MatchX"],
    no_grad=["Label"],
)
def cross_entropy2(x: Tensor, label: Tensor, *, ignore_index: int = -100) -> Tensor:
    """Minus the logarithm of the probability that each label picks."""
    label_probs = -_by_rows(nll_loss, x, label, ignore_index)
    return -_finite_log(label_probs.masked_fill(label == ignore_index, 1))


@operator("X, Label -> Y", infer=_loss_shape, lod_from="X", no_grad=["Label"])
def cross_entropy(
    x: Tensor, label: Tensor, *, soft_label: bool = False, ignore_index: int = -100
) -> Tensor:
    """The same, or with `soft_label` the cross entropy against a distribution."""
    if not soft_label:
        return cross_entropy2(x, label, ignore_index=ignore_index)
    _check_soft_labels(x, label)
    return -(label * _finite_log(x)).sum(-1, keepdim=True)


def _softmax_loss_shape(logits: VarSpec, label: VarSpec, *, soft_label: bool, axis: int) -> VarSpec:
    if not soft_label and set(label.shape[logits.rank :]) == {1}:
        label = label.with_shape(*label.shape[: logits.rank])
    return _loss_shape(logits, label, soft_label=soft_label, axis=axis)


@operator(
    "Logits, Label -> Loss",
    infer=_softmax_loss_shape,
    lod_from="Logits",
    no_grad=["Label"],
    internal=True,
)
def softmax_loss(
    logits: Tensor,
    label: Tensor,
    *,
    soft_label: bool = False,
    ignore_index: int = -100,
    axis: int = -1,
) -> Tensor:
    """The Loss of `softmax_with_cross_entropy`, for when its Softmax is not used."""
    if soft_label:
        return _soft_loss(logits, label, axis)
    if label.ndim > logits.ndim:
        label = label.reshape(label.shape[: logits.ndim])
    if axis not in (-1, logits.ndim - 1):
        last = logits.movedim(axis, -1), label.movedim(axis, -1)
        return softmax_loss(*last, ignore_index=ignore_index).movedim(-1, axis)
    return _by_rows(_hard_loss, logits, label, ignore_index)


def _soft_loss(logits: Tensor, label: Tensor, axis: int) -> Tensor:
    _check_soft_labels(logits, label)
    transformed = is_transformed()
    logs = torch.log_softmax(_clamped_logits(logits, axis) if transformed else logits, axis)
    if not transformed:
        logs.data.clamp_min_(logs.data.amax(axis, keepdim=True) - WIDEST_GAP)
    loss = -(label * logs).sum(axis, keepdim=True)
    if not (loss.requires_grad or transformed):
        return loss
    # Fluid's gradient is softmax - label, even for labels that do not sum to one.
    missing = 1 - label.sum(axis, keepdim=True)
    if missing.is_cpu and not transformed and (missing.abs() < 1e-5).all():
        return loss
    return with_gradient_of(loss + missing * logits.logsumexp(axis, keepdim=True), loss)


def _softmax_with_cross_entropy_shape(
    logits: VarSpec, label: VarSpec, *, soft_label: bool, axis: int
) -> tuple[VarSpec, VarSpec]:
    return logits, _softmax_loss_shape(logits, label, soft_label=soft_label, axis=axis)


@operator(
    "Logits, Label -> Softmax, Loss",
    infer=_softmax_with_cross_entropy_shape,
    lod_from="Logits",
    no_grad=["Label"],
)
def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    *,
    soft_label: bool = False,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Tensor, Tensor]:
    """The softmax, which passes no gradient, and its cross entropy."""
    loss = softmax_loss(logits, label, soft_label=soft_label, ignore_index=ignore_index, axis=axis)
    return softmax(logits.detach(), axis=axis), loss


softmax.rowwise(lambda x, *, axis: ["X"] if x.rank and axis % x.rank else [])
for _loss in cross_entropy, cross_entropy2:
    _loss.rowwise(lambda x: ["X", "Label"] if x.rank > 1 else [])
