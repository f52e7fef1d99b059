"""Losses of one score for each row, and of distances between rows."""

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.checks import check_shape, check_size, checked_indices
from refluid.core.dtypes import floats, ints
from refluid.core.primitive import operator
from refluid.core.shapes import product, require_shape, sizes_fit
from refluid.errors import require
from refluid.ir import VarSpec


def _score_loss_shape(scores: VarSpec, labels: VarSpec) -> VarSpec:
    require_shape("the scores", floats(scores).shape, (scores.shape[0], 1))
    require_shape("the labels", floats(labels).shape, scores.shape)
    return scores


def _margins(scores: Tensor, labels: Tensor) -> Tensor:
    """Each score, with the sign turned where the label is 0."""
    check_shape("the labels", labels, len(scores), 1)
    return scores * (2 * labels - 1)


@operator("Logits, Labels -> Loss", infer=_score_loss_shape, lod_from="Logits", no_grad=["Labels"])
def hinge_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return (1 - _margins(logits, labels)).relu()


@operator(
    "X, Y -> IntermediateVal, Out", infer=lambda x, y: (_score_loss_shape(x, y),) * 2, no_grad=["Y"]
)
def modified_huber_loss(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The margins, and their squared hinge, which is linear below -1."""
    margins = _margins(x, y)
    return margins.detach(), torch.where(margins < -1, -4 * margins, (1 - margins).relu().square())


@operator("X, Label -> Y", infer=_score_loss_shape, lod_from="X", no_grad=["Label"])
def teacher_student_sigmoid_loss(
    x: Tensor,
    label: Tensor,
    *,
    soft_max_up_bound: float = 15.0,
    soft_max_lower_bound: float = -15.0,
) -> Tensor:
    """The cross entropy with a click, plus that with a teacher's score if the label has one."""
    check_shape("Label", label, len(x), 1)
    x = torch.where((soft_max_lower_bound < x) & (x < soft_max_up_bound), x, x.detach())
    softplus = -F.logsigmoid(-x)
    return torch.where(label < 0, softplus - x * (label >= -1), 2 * softplus - x * label)


def _rows_and_losses(x: VarSpec) -> tuple[VarSpec, VarSpec]:
    return x.with_shape(x.shape[0], product(x.shape[1:])), x.with_shape(x.shape[0], 1)


def _squared_l2_distance_shape(x: VarSpec, y: VarSpec) -> tuple[VarSpec, VarSpec]:
    require(floats(x).rank == y.rank >= 2, "X and Y must have one rank, of at least 2")
    require(sizes_fit(product(x.shape[1:]), product(y.shape[1:])), "the rows differ in size")
    require(
        y.shape[0] == 1 or sizes_fit(y.shape[0], x.shape[0]), "Y needs one row, or as many as X"
    )
    return _rows_and_losses(x)


@operator("X, Y -> sub_result, Out", infer=_squared_l2_distance_shape, lod_from={"Out": "X"})
def squared_l2_distance(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    gaps = x.flatten(1) - y.flatten(1).expand(len(x), -1)
    return gaps.detach(), gaps.square().sum(1, keepdim=True)


def _center_loss_shape(
    x: VarSpec, label: VarSpec, centers: VarSpec, *, cluster_num: int
) -> tuple[VarSpec, VarSpec, VarSpec]:
    ints(label)
    require_shape("Centers", centers.shape, (cluster_num, product(floats(x).shape[1:])))
    return centers, *_rows_and_losses(x)


@operator(
    "X, Label, Centers, CenterUpdateRate -> CentersOut, SampleCenterDiff, Loss",
    infer=_center_loss_shape,
    lod_from={"Loss": "X"},
    no_grad=["Label", "Centers", "CenterUpdateRate"],
)
def center_loss(
    x: Tensor, label: Tensor, centers: Tensor, rate: Tensor, *, cluster_num: int, need_update: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Half the squared distance of each row from its class's center, which moves towards it."""
    check_size("Label", label, len(x))
    label = checked_indices("label", label, cluster_num)
    classes = label.reshape(-1).long()
    gaps = x.flatten(1) - centers[classes]
    if need_update:
        shares = rate.to(x.dtype).reshape(()) / (1 + classes.bincount()[classes, None])
        centers = centers.index_add(0, classes, gaps.detach() * shares)
    return centers, gaps.detach(), gaps.square().sum(1, keepdim=True) / 2
