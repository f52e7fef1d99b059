"""A saved model as a layer."""

from paddle import _src
from paddle._src.fluid.dygraph.jit.static_runner import *

__getattr__ = _src.module_getattr(__name__)
