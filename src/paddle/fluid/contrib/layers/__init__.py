"""The layers of `fluid.contrib`."""

from paddle import _src
from paddle._src.fluid.contrib.rnn import BasicGRUUnit, BasicLSTMUnit, basic_gru, basic_lstm
from paddle._src.fluid.contrib.shuffle_batch import shuffle_batch
from paddle._src.fluid.layers.detection.nms import multiclass_nms2

__all__ = [
    "BasicGRUUnit",
    "BasicLSTMUnit",
    "basic_gru",
    "basic_lstm",
    "multiclass_nms2",
    "shuffle_batch",
]

__getattr__ = _src.module_getattr(__name__)
