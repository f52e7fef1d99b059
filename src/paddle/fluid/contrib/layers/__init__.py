"""The layers of `fluid.contrib`."""

from paddle import _src
from paddle._src.fluid.contrib.rnn import BasicGRUUnit, BasicLSTMUnit, basic_gru, basic_lstm
from paddle.fluid.contrib.layers.metric_op import *
from paddle.fluid.contrib.layers.nn import *

__all__ = [name for name, value in globals().items() if callable(value) and name[0] != "_"]

__getattr__ = _src.module_getattr(__name__)
