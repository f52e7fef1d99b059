"""Layers for click models, text matching and trees."""

from paddle import _src
from paddle._src.fluid.contrib.features import (
    fused_elemwise_activation,
    fused_embedding_seq_pool,
    partial_concat,
    partial_sum,
)
from paddle._src.fluid.contrib.matching import (
    match_matrix_tensor,
    sequence_topk_avg_pooling,
    var_conv_2d,
)
from paddle._src.fluid.contrib.shuffle_batch import shuffle_batch
from paddle._src.fluid.contrib.trees import tdm_child, tdm_sampler, tree_conv
from paddle._src.fluid.layers.detection.nms import multiclass_nms2
from paddle._src.fluid.layers.tensor.lookup import index_sample

__all__ = [name for name, value in globals().items() if callable(value) and name[0] != "_"]

__getattr__ = _src.module_getattr(__name__)
