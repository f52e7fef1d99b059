"""Adds gradients to a program."""

from paddle import _src
from paddle._src.fluid.framework.backward import *
from paddle._src.fluid.framework.backward import append_backward as append_backward_ops

__getattr__ = _src.module_getattr(__name__)
