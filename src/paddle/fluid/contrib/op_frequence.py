"""Counts a program's operators."""

from paddle import _src
from paddle._src.fluid.contrib.statistics import op_freq_statistic

__getattr__ = _src.module_getattr(__name__)
