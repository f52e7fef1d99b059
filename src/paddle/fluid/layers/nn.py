"""The layers that 1.8.5 kept in `layers.nn`."""

from paddle.fluid.layers.activations import (
    brelu,
    elu,
    exp,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    log,
    pow,
    prelu,
    relu,
    relu6,
    selu,
    sign,
    soft_relu,
    softmax,
    stanh,
    swish,
)
from paddle.fluid.layers.alignment import ctc_greedy_decoder
from paddle.fluid.layers.arithmetic import (
    elementwise_add,
    elementwise_div,
    elementwise_floordiv,
    elementwise_max,
    elementwise_min,
    elementwise_mod,
    elementwise_mul,
    elementwise_pow,
    elementwise_sub,
    mean,
    scale,
    sum,
)
from paddle.fluid.layers.control_flow import gather_tree, py_func, tensor_array_to_tensor
from paddle.fluid.layers.convolution import conv2d, conv2d_transpose, conv3d, conv3d_transpose
from paddle.fluid.layers.crf import crf_decoding, linear_chain_crf
from paddle.fluid.layers.dense import embedding, fc, mul
from paddle.fluid.layers.detection import roi_pool
from paddle.fluid.layers.drawing import (
    dropout,
    gaussian_random,
    gaussian_random_batch_size_like,
    random_crop,
    sampling_id,
    uniform_random,
    uniform_random_batch_size_like,
)
from paddle.fluid.layers.encodings import add_position_encoding, label_smooth
from paddle.fluid.layers.gathering import (
    gather,
    gather_nd,
    multiplex,
    one_hot,
    scatter,
    scatter_nd,
    scatter_nd_add,
    where,
)
from paddle.fluid.layers.image_norms import (
    affine_channel,
    batch_norm,
    group_norm,
    instance_norm,
    lrn,
    spectral_norm,
)
from paddle.fluid.layers.images import (
    image_resize,
    image_resize_short,
    maxout,
    pixel_shuffle,
    resize_bilinear,
    resize_nearest,
    resize_trilinear,
    temporal_shift,
)
from paddle.fluid.layers.joining import concat, expand, expand_as, split, stack, unstack
from paddle.fluid.layers.learning_rate_scheduler import autoincreased_step_counter
from paddle.fluid.layers.logic import logical_and, logical_not, logical_or, logical_xor
from paddle.fluid.layers.losses import dice_loss, log_loss, smooth_l1
from paddle.fluid.layers.metrics import chunk_eval
from paddle.fluid.layers.norms import clip, clip_by_norm, l2_normalize, layer_norm
from paddle.fluid.layers.pooling import adaptive_pool2d, adaptive_pool3d, pool2d, pool3d
from paddle.fluid.layers.products import bilinear_tensor_product, cos_sim, matmul
from paddle.fluid.layers.reductions import (
    reduce_all,
    reduce_any,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
    topk,
)
from paddle.fluid.layers.sequence import im2sequence, lod_append, lod_reset, row_conv
from paddle.fluid.layers.shaping import flatten, reshape, shape, squeeze, transpose, unsqueeze
from paddle.fluid.layers.slicing import crop, pad, pad2d, slice, strided_slice
from paddle.fluid.layers.variables import assign, cast, fill_constant, zeros
