"""Decoders that share one description of a step, for training and for search."""

from paddle import _src
from paddle._src.fluid.contrib.decoder import *
from paddle._src.fluid.contrib.decoder import __all__

__getattr__ = _src.module_getattr(__name__)
