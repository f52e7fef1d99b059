"""Turns lists of samples into the tensors that a program is fed."""

from paddle import _src
from paddle._src.fluid.data.data_feeder import *

__getattr__ = _src.module_getattr(__name__)
