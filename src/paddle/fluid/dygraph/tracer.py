"""The interpreter of dygraph mode."""

from paddle import _src
from paddle._src.fluid.framework.tracer import Tracer

__getattr__ = _src.module_getattr(__name__)
