"""Stacks of GRU and LSTM units over padded sequences."""

from paddle import _src
from paddle._src.fluid.contrib.rnn import *

__getattr__ = _src.module_getattr(__name__)
