"""Finds where a program spends its time."""

from paddle import _src
from paddle._src.fluid.execution.profiler import *
from paddle._src.fluid.execution.profiler import __all__

__getattr__ = _src.module_getattr(__name__)
