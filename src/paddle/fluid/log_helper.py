"""Loggers for scripts."""

from paddle import _src
from paddle._src.fluid.log_helper import *

__getattr__ = _src.module_getattr(__name__)
