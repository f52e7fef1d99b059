"""The tuned code. It knows arrays, not programs.

Each function runs native code on float32 CPU tensors, and otherwise its plain twin: the same
arithmetic in torch calls, for any device and dtype, which can be differentiated twice.
"""

from refluid.core.dispatch import reference_mode, supports_kernel
from refluid.core.modes import default_modes, is_transformed, plain_arithmetic
from refluid.core.sparse import SparseRows
from refluid.core.transfers import to_device, to_host
from refluid.kernels.activations import ACTIVATIONS, Activation
from refluid.kernels.attention import additive_scores, segment_softmax, weighted_sums
from refluid.kernels.convolution import ConvParams, PackedFilter, channels_last, convolve
from refluid.kernels.crf import crf_loss, viterbi, viterbi_stage
from refluid.kernels.forking import default_generator, usable_threads
from refluid.kernels.gru_layers import Gru, PackedGru, gru, gru_layer, gru_stage, pack_gru
from refluid.kernels.linear_layers import linear, linear_stack, linear_stage, pack
from refluid.kernels.lstm_layers import Lstm, lstm, lstm_layer, lstm_stage, lstmp
from refluid.kernels.normalization import batch_norm, plain_batch_norm
from refluid.kernels.pipelines import Pipeline, Stage, lookup_stage, pipeline
from refluid.kernels.pointwise import tanh
from refluid.kernels.pooling import PoolType, segment_argmax, segment_pool
from refluid.kernels.products import Packed
from refluid.kernels.rectifiers import IDENTITY, Epilogue
from refluid.kernels.softmax import nll_loss, softmax_loss
from refluid.kernels.suppression import nms
from refluid.kernels.updates import adagrad, adam, momentum, sgd
from refluid.kernels.window_maxima import window_maxima

__all__ = [
    "reference_mode",
    "supports_kernel",
    # The process and the thread
    "default_generator",
    "default_modes",
    "is_transformed",
    "plain_arithmetic",
    "usable_threads",
    # Devices
    "to_device",
    "to_host",
    # Losses
    "nll_loss",
    "softmax_loss",
    # Products
    "ACTIVATIONS",
    "Activation",
    "Packed",
    "linear",
    "linear_stack",
    "pack",
    "tanh",
    # Images
    "IDENTITY",
    "PackedFilter",
    "ConvParams",
    "Epilogue",
    "batch_norm",
    "channels_last",
    "convolve",
    "plain_batch_norm",
    # Recurrences
    "Gru",
    "Lstm",
    "PackedGru",
    "gru",
    "gru_layer",
    "lstm",
    "lstm_layer",
    "lstmp",
    "pack_gru",
    # Pipelines
    "Pipeline",
    "Stage",
    "gru_stage",
    "linear_stage",
    "lookup_stage",
    "lstm_stage",
    "pipeline",
    "viterbi_stage",
    # Sequences
    "PoolType",
    "additive_scores",
    "crf_loss",
    "segment_argmax",
    "segment_pool",
    "segment_softmax",
    "nms",
    "viterbi",
    "weighted_sums",
    "window_maxima",
    # Updates
    "SparseRows",
    "adagrad",
    "adam",
    "momentum",
    "sgd",
]
