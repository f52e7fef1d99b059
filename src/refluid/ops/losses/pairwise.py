"""Losses that compare two tensors. The cross entropies over classes are in `softmax.py`."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.checks import checked_indices
from refluid.core.dtypes import floats
from refluid.core.formulas import functions as fn
from refluid.core.formulas.expressions import Expr
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.errors import require
from refluid.ir import VarSpec

Reduction = Literal["none", "batchmean", "mean", "sum"]


def _pointwise_loss_shape(x: VarSpec, y: VarSpec) -> VarSpec:
    require_shape("the second input", floats(y).shape, floats(x).shape)
    return x


def _check_same_shape(x: Tensor, **others: Tensor | None) -> None:
    """torch would broadcast a column against a row, and give a loss for every pair."""
    for slot, other in others.items():
        if other is not None and other.shape != x.shape:
            require_shape(slot, other.shape, x.shape)


@operator("X, Label -> Out", infer=_pointwise_loss_shape, lod_from="X", no_grad=["Label"])
def sigmoid_cross_entropy_with_logits(
    x: Tensor, label: Tensor, *, normalize: bool = False, ignore_index: int = -100
) -> Tensor:
    """The loss of each value. `normalize` divides it by the number that are not ignored."""
    _check_same_shape(x, Label=label)
    counted = label != ignore_index
    loss = torch.where(counted, F.binary_cross_entropy_with_logits(x, label, reduction="none"), 0)
    return loss / counted.sum().clamp_min(1) if normalize else loss


@sigmoid_cross_entropy_with_logits.formula
def _sigmoid_loss_formula(
    x: Expr, label: Expr, *, normalize: bool, ignore_index: int
) -> Expr | None:
    loss = fn.bce_with_logits(x, fn.shaped_like(label, x))
    return None if normalize else fn.where(fn.equal(label, ignore_index), 0, loss)


@operator("X, Label -> Out", infer=_pointwise_loss_shape, lod_from="X", no_grad=["Label"])
def bce_loss(x: Tensor, label: Tensor) -> Tensor:
    """The cross entropy of each probability. No logarithm is below -100."""
    _check_same_shape(x, Label=label)
    require(bool(((x >= 0) & (x <= 1)).all()), "X must hold probabilities, from 0 to 1")
    # torch refuses labels outside [0, 1], in which the loss is linear.
    if_one = F.binary_cross_entropy(x, torch.ones_like(x), reduction="none")
    if_zero = F.binary_cross_entropy(x, torch.zeros_like(x), reduction="none")
    return label * if_one + (1 - label) * if_zero


def _nll_loss_shape(
    x: VarSpec, label: VarSpec, weight: VarSpec | None, *, reduction: str
) -> tuple[VarSpec, VarSpec]:
    require(floats(x).rank in (2, 4), "X needs two axes or four")
    shape = (x.shape[0], *x.shape[2:])
    if label.shape != (*shape, 1):
        require_shape("Label", label.shape, shape)
    if weight:
        require_shape("Weight", weight.shape, x.shape[1:2])
    return x.with_shape(*shape if reduction == "none" else [1]), x.with_shape(1)


@operator(
    "X, Label, Weight -> Out, Total_weight", infer=_nll_loss_shape, no_grad=["Label", "Weight"]
)
def nll_loss(
    x: Tensor,
    label: Tensor,
    weight: Tensor | None,
    *,
    ignore_index: int = -100,
    reduction: Literal["none", "mean", "sum"] = "mean",
) -> tuple[Tensor, Tensor]:
    """Minus what each label picks along axis 1, weighted by class, and the sum of those weights."""
    label = (label.squeeze(-1) if label.ndim == x.ndim else label).long()
    label = checked_indices("label", label, x.shape[1], ignore_index)
    losses = F.nll_loss(x, label, weight, ignore_index=ignore_index, reduction="none")
    if reduction == "none":
        return losses, x.new_zeros(1)
    counted = label != ignore_index
    weights = counted.to(x.dtype) if weight is None else weight[label * counted] * counted
    loss, total = losses.sum().reshape(1), weights.sum().reshape(1)
    return loss / torch.where(total == 0, 1, total) if reduction == "mean" else loss, total


def _smooth_l1_loss_shape(
    x: VarSpec, y: VarSpec, inside: VarSpec | None, outside: VarSpec | None
) -> VarSpec:
    for slot, weight in (("InsideWeight", inside), ("OutsideWeight", outside)):
        if weight:
            require_shape(slot, weight.shape, x.shape)
    require(_pointwise_loss_shape(x, y).rank > 1, "X needs at least two axes")
    return x.with_shape(x.shape[0], 1)


@operator(
    "X, Y, InsideWeight, OutsideWeight -> Out",
    infer=_smooth_l1_loss_shape,
    scratch=["Diff"],
    no_grad=["InsideWeight", "OutsideWeight"],
)
def smooth_l1_loss(
    x: Tensor, y: Tensor, inside: Tensor | None, outside: Tensor | None, *, sigma: float = 1.0
) -> Tensor:
    """Each row's sum of a loss that is quadratic within 1 / sigma ** 2, and linear beyond."""
    _check_same_shape(x, Y=y, InsideWeight=inside, OutsideWeight=outside)
    diff = x - y if inside is None else (x - y) * inside
    loss = F.smooth_l1_loss(diff, torch.zeros_like(diff), reduction="none", beta=sigma**-2)
    return (loss if outside is None else loss * outside).flatten(1).sum(1, keepdim=True)


def _huber_loss_shape(x: VarSpec, y: VarSpec) -> VarSpec:
    return _pointwise_loss_shape(x, y).with_shape(*y.shape)


@operator("X, Y -> Out", infer=_huber_loss_shape, lod_from="X", scratch=["Residual"])
def huber_loss(x: Tensor, y: Tensor, *, delta: float) -> Tensor:
    _check_same_shape(x, Y=y)
    return F.huber_loss(x, y, reduction="none", delta=delta)


def _log_loss_shape(predicted: VarSpec, labels: VarSpec) -> VarSpec:
    require_shape("Predicted", predicted.shape, (-1, 1))
    return _pointwise_loss_shape(predicted, labels).with_shape(predicted.shape[0], 1)


@operator(
    "Predicted, Labels -> Loss", infer=_log_loss_shape, lod_from="Predicted", no_grad=["Labels"]
)
def log_loss(predicted: Tensor, labels: Tensor, *, epsilon: float) -> Tensor:
    _check_same_shape(predicted, Labels=labels)
    return -labels * (predicted + epsilon).log() - (1 - labels) * (1 - predicted + epsilon).log()


@log_loss.formula
def _log_loss_formula(predicted: Expr, labels: Expr, *, epsilon: float) -> Expr:
    labels = fn.shaped_like(labels, predicted)
    return -labels * fn.log(predicted + epsilon) - (1 - labels) * fn.log(1 - predicted + epsilon)


def _kldiv_loss_shape(x: VarSpec, target: VarSpec, *, reduction: Reduction) -> VarSpec:
    _pointwise_loss_shape(x, target)
    return x if reduction == "none" else x.with_shape(1)


@operator("X, Target -> Loss", infer=_kldiv_loss_shape, no_grad=["Target"])
def kldiv_loss(x: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """target * (log(target) - x), or 0 where the target is not positive."""
    _check_same_shape(x, Target=target)
    loss = torch.where(target > 0, target * (target.log() - x), 0)
    if reduction == "none":
        return loss
    return loss.sum().view(1) / {"sum": 1, "mean": x.numel(), "batchmean": len(x)}[reduction]


def _bpr_loss_shape(x: VarSpec, label: VarSpec) -> VarSpec:
    require_shape("Label", label.shape, (*floats(x).shape[:-1], 1))
    return x.with_shape(*x.shape[:-1], 1)


@operator("X, Label -> Y", infer=_bpr_loss_shape, lod_from="X", no_grad=["Label"])
def bpr_loss(x: Tensor, label: Tensor) -> Tensor:
    """The mean, over the other classes, of -log(sigmoid(the label's score - theirs))."""
    require_shape("Label", label.shape, (*x.shape[:-1], 1))
    label = checked_indices("label", label, x.shape[-1])
    losses = F.softplus(x - x.gather(-1, label)).scatter(-1, label, 0)
    return losses.sum(-1, keepdim=True) / (x.shape[-1] - 1)


def _rank_loss_shape(label: VarSpec, left: VarSpec, right: VarSpec) -> VarSpec:
    for slot, column in (("Label", label), ("Left", left), ("Right", right)):
        require_shape(slot, floats(column).shape, (label.shape[0], 1)[: column.rank])
    return label


@operator("Label, Left, Right -> Out", infer=_rank_loss_shape, no_grad=["Label"])
def rank_loss(label: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """The cross entropy of sigmoid(left - right) against the probability that left ranks higher."""
    logit = left.reshape(label.shape) - right.reshape(label.shape)
    return F.softplus(logit) - label * logit


def _margin_rank_loss_shape(x1: VarSpec, x2: VarSpec, label: VarSpec) -> VarSpec:
    require_shape("Label", floats(label).shape, (x1.shape[0], 1))
    return _log_loss_shape(x1, x2)


@operator(
    "X1, X2, Label -> Out", infer=_margin_rank_loss_shape, scratch=["Activated"], no_grad=["Label"]
)
def margin_rank_loss(x1: Tensor, x2: Tensor, label: Tensor, *, margin: float = 0.0) -> Tensor:
    _check_same_shape(x1, X2=x2, Label=label)
    return torch.relu(margin - label * (x1 - x2))
