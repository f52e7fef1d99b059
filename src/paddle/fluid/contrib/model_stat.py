"""Prints a model's parameters and arithmetic."""

from paddle import _src
from paddle._src.fluid.contrib.statistics import summary

__getattr__ = _src.module_getattr(__name__)
