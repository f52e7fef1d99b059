"""Losses that shape an embedding space, and one that distills a click model."""

from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.initializer import Constant
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, checked
from paddle._src.fluid.layers.losses.basic import softmax_with_cross_entropy
from paddle._src.fluid.layers.math.activations import square
from paddle._src.fluid.layers.math.logic import equal
from paddle._src.fluid.layers.math.matmul import matmul
from paddle._src.fluid.layers.math.reductions import reduce_mean, reduce_sum
from paddle._src.fluid.layers.tensor.creation import cast, fill_constant
from paddle._src.fluid.layers.tensor.reshaping import reshape

__all__ = ["center_loss", "npair_loss", "teacher_student_sigmoid_loss"]


@checked(input=WIDE_FLOATS, alpha=(float, Variable))
def center_loss(
    input: Variable,
    label: Variable,
    num_classes: int,
    alpha: float | Variable,
    param_attr: Any,
    update_center: bool = True,
) -> Variable:
    """Half the squared distance of each row from the center of its class, of shape [n, 1].

    Args:
        input: Features of shape [n, width].
        label: The class of each row, as int64 of shape [n, 1].
        num_classes: The number of centers.
        alpha: A center moves by `alpha * sum(rows - center) / (1 + count)` at each run.
        param_attr: The ParamAttr of the centers, of shape [num_classes, width].
        update_center: Whether the centers move.
    """
    layer = LayerHelper("center_loss")
    centers = layer.create_parameter(param_attr, [num_classes, input.shape[1]], input.dtype)
    centers.stop_gradient = True
    if not isinstance(alpha, Variable):
        # Checkpoints hold this variable. All such layers share it, so each fills it before use.
        rate = layer.create_global_variable(
            True, name="centerloss_alpha", shape=[1], dtype="float32"
        )
        layer.set_variable_initializer(rate, Constant(alpha))
        alpha = fill_constant([1], "float32", alpha, out=rate)
    return layer.emit(
        "center_loss",
        X=input,
        Label=label,
        Centers=centers,
        CenterUpdateRate=alpha,
        CentersOut=centers,
        cluster_num=num_classes,
        need_update=update_center,
    )[2]


@checked(anchor=WIDE_FLOATS, positive=WIDE_FLOATS, labels=(*WIDE_FLOATS, "int64"))
def npair_loss(
    anchor: Variable, positive: Variable, labels: Variable, l2_reg: float = 0.002
) -> Variable:
    """The N-pair loss, of shape [1]: each anchor picks the positives of its label by a softmax.

    Args:
        anchor, positive: Embeddings of shape [n, width], whose inner products are the logits.
        labels: One for each pair, of shape [n].
        l2_reg: Four times the weight of the embeddings' mean squared lengths.
    """
    matches = cast(equal(reshape(labels, [-1, 1]), reshape(labels, [1, -1])), anchor.dtype)
    targets = matches / reduce_sum(matches, 1, keep_dim=True)
    lengths = [reduce_mean(reduce_sum(square(each), 1)) for each in (anchor, positive)]
    logits = matmul(anchor, positive, transpose_y=True)
    losses = softmax_with_cross_entropy(logits, targets, soft_label=True)
    return (lengths[0] + lengths[1]) * (l2_reg / 4) + reduce_mean(losses)


@checked(input=WIDE_FLOATS, label=WIDE_FLOATS)
def teacher_student_sigmoid_loss(
    input: Variable,
    label: Variable,
    soft_max_up_bound: float = 15.0,
    soft_max_lower_bound: float = -15.0,
) -> Variable:
    """The sigmoid cross entropy with a click, plus that with a teacher's probability q.

    Args:
        input: Logits of shape [n, 1]. Those at or past the bounds get no gradient.
        label: `click + q`, of the same shape. With no teacher, -2 is no click and -1 is a click.
        soft_max_up_bound, soft_max_lower_bound: Those bounds.
    """
    return LayerHelper("teacher_student_sigmoid_loss").emit(
        "teacher_student_sigmoid_loss",
        X=input,
        Label=label,
        soft_max_up_bound=soft_max_up_bound,
        soft_max_lower_bound=soft_max_lower_bound,
    )
