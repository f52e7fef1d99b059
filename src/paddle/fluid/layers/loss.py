"""The layers that 1.8.5 kept in `layers.loss`."""

from paddle import _src
from paddle._src.fluid.layers.losses.basic import (
    bpr_loss,
    cross_entropy,
    huber_loss,
    kldiv_loss,
    margin_rank_loss,
    mse_loss,
    rank_loss,
    sigmoid_cross_entropy_with_logits,
    softmax_with_cross_entropy,
    square_error_cost,
)
from paddle._src.fluid.layers.losses.embeddings import (
    center_loss,
    npair_loss,
    teacher_student_sigmoid_loss,
)
from paddle._src.fluid.layers.losses.sampled_losses import (
    hsigmoid,
    nce,
    sampled_softmax_with_cross_entropy,
)
from paddle._src.fluid.layers.math.activations import square
from paddle._src.fluid.layers.math.logic import equal
from paddle._src.fluid.layers.sequence.alignment import edit_distance, warpctc

__getattr__ = _src.module_getattr(__name__)
