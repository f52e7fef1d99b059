"""Turns a list of samples into arrays with LoD."""

from paddle import _src
from paddle._src.v2.data_feeder import *

__getattr__ = _src.module_getattr(__name__)
