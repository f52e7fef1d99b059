"""The layers of `fluid.contrib`."""

from paddle.fluid.contrib.layers.nn import shuffle_batch
from paddle.fluid.contrib.layers.rnn_impl import BasicGRUUnit, BasicLSTMUnit, basic_gru, basic_lstm
from paddle.fluid.layers.detection.results import multiclass_nms2

__all__ = [
    "BasicGRUUnit",
    "BasicLSTMUnit",
    "basic_gru",
    "basic_lstm",
    "multiclass_nms2",
    "shuffle_batch",
]
