"""A running mean of fetched values."""

from paddle import _src
from paddle._src.fluid.metrics.average import *
from paddle._src.fluid.metrics.average import __all__

__getattr__ = _src.module_getattr(__name__)
