"""Shuffling inside a program, which makes negative samples from a batch."""

from paddle import _src
from paddle._src.fluid.contrib.shuffle_batch import *

__getattr__ = _src.module_getattr(__name__)
