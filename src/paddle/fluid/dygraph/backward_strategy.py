"""The first argument of `backward`."""

from paddle import _src
from paddle._src.fluid.dygraph.base import BackwardStrategy

__getattr__ = _src.module_getattr(__name__)
