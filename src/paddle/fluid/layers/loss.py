"""The layers that 1.8.5 kept in `layers.loss`."""

from paddle.fluid.layers.activations import square
from paddle.fluid.layers.alignment import edit_distance, warpctc
from paddle.fluid.layers.logic import equal
from paddle.fluid.layers.losses import (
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
from paddle.fluid.layers.many_classes import hsigmoid, nce, sampled_softmax_with_cross_entropy
