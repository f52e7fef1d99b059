"""The layers of `fluid.contrib`."""

from paddle.fluid.contrib.layers.nn import shuffle_batch
from paddle.fluid.contrib.layers.rnn_impl import BasicGRUUnit, BasicLSTMUnit, basic_gru, basic_lstm

__all__ = ["BasicGRUUnit", "BasicLSTMUnit", "basic_gru", "basic_lstm", "shuffle_batch"]
