"""Layers that only hold others."""

from paddle import _src
from paddle._src.fluid.dygraph.container import *

__getattr__ = _src.module_getattr(__name__)
