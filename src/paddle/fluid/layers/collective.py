"""Layers by which the workers of a job exchange tensors."""

from paddle import _src
from paddle._src.fluid.layers.collective import *

__getattr__ = _src.module_getattr(__name__)
