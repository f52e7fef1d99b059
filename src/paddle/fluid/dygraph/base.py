"""Entering dygraph mode, making variables, and taking gradients."""

from paddle import _src
from paddle._src.fluid.dygraph.base import *

__getattr__ = _src.module_getattr(__name__)
