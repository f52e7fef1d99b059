"""Curves of a cost or a metric, drawn while training."""

from paddle import _src
from paddle._src.plot import *

__getattr__ = _src.module_getattr(__name__)
