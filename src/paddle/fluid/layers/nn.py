"""The layers that 1.8.5 kept in `layers.nn`."""

from paddle import _src
from paddle._src.fluid.layers.control_flow import gather_tree, py_func, tensor_array_to_tensor
from paddle._src.fluid.layers.detection import roi_align, roi_pool
from paddle._src.fluid.layers.detection.region_means import (
    deformable_roi_pooling,
    prroi_pool,
    psroi_pool,
)
from paddle._src.fluid.layers.learning_rate_scheduler import autoincreased_step_counter
from paddle._src.fluid.layers.losses.basic import dice_loss, log_loss, smooth_l1
from paddle._src.fluid.layers.losses.crf import crf_decoding, linear_chain_crf
from paddle._src.fluid.layers.math.activations import (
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
from paddle._src.fluid.layers.math.elementwise import (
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
from paddle._src.fluid.layers.math.functions import (
    addcmul,
    allclose,
    clamp,
    elementwise_equal,
    log1p,
    log_softmax,
    logsumexp,
    mish,
)
from paddle._src.fluid.layers.math.linalg import addmm, bmm, cross, diag_embed, dist, dot, t
from paddle._src.fluid.layers.math.logic import logical_and, logical_not, logical_or, logical_xor
from paddle._src.fluid.layers.math.matmul import bilinear_tensor_product, cos_sim, matmul
from paddle._src.fluid.layers.math.reductions import (
    reduce_all,
    reduce_any,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
    topk,
)
from paddle._src.fluid.layers.metrics import chunk_eval, mean_iou
from paddle._src.fluid.layers.nn.clicks import (
    continuous_value_model,
    data_norm,
    filter_by_instag,
    hash,
)
from paddle._src.fluid.layers.nn.encodings import add_position_encoding, label_smooth
from paddle._src.fluid.layers.nn.linear import embedding, fc, mul
from paddle._src.fluid.layers.nn.norms import clip, clip_by_norm, l2_normalize, layer_norm
from paddle._src.fluid.layers.random import (
    dropout,
    gaussian_random,
    gaussian_random_batch_size_like,
    random_crop,
    sampling_id,
    uniform_random,
    uniform_random_batch_size_like,
)
from paddle._src.fluid.layers.sequence.alignment import ctc_greedy_decoder
from paddle._src.fluid.layers.sequence.lod import lod_append, lod_reset
from paddle._src.fluid.layers.sequence.windows import im2sequence, row_conv
from paddle._src.fluid.layers.tensor.creation import assign, cast, fill_constant, zeros
from paddle._src.fluid.layers.tensor.factories import meshgrid, randint, randn, randperm, rank, size
from paddle._src.fluid.layers.tensor.indexing import (
    gather,
    gather_nd,
    index_select,
    multiplex,
    one_hot,
    scatter,
    scatter_nd,
    scatter_nd_add,
    where,
)
from paddle._src.fluid.layers.tensor.joining import concat, expand, expand_as, split, stack, unstack
from paddle._src.fluid.layers.tensor.lookup import (
    get_tensor_from_selected_rows,
    index_sample,
    merge_selected_rows,
    nonzero,
    shard_index,
    unique,
    unique_with_counts,
)
from paddle._src.fluid.layers.tensor.reshaping import (
    flatten,
    reshape,
    shape,
    squeeze,
    transpose,
    unsqueeze,
)
from paddle._src.fluid.layers.tensor.slicing import (
    crop,
    crop_tensor,
    flip,
    pad,
    pad2d,
    pad_constant_like,
    roll,
    slice,
    strided_slice,
)
from paddle._src.fluid.layers.vision.convolution import (
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    deformable_conv,
)
from paddle._src.fluid.layers.vision.normalization import (
    affine_channel,
    batch_norm,
    group_norm,
    inplace_abn,
    instance_norm,
    lrn,
    spectral_norm,
)
from paddle._src.fluid.layers.vision.pooling import adaptive_pool2d, adaptive_pool3d, pool2d, pool3d
from paddle._src.fluid.layers.vision.rearranging import (
    affine_grid,
    fsp_matrix,
    grid_sampler,
    shuffle_channel,
    similarity_focus,
    space_to_depth,
    unfold,
)
from paddle._src.fluid.layers.vision.resizing import (
    image_resize,
    image_resize_short,
    interpolate,
    maxout,
    pixel_shuffle,
    resize_bilinear,
    resize_nearest,
    resize_trilinear,
    temporal_shift,
)

# The variable of a loop in 1.8.5's module.
func = elementwise_floordiv

__getattr__ = _src.module_getattr(__name__)
