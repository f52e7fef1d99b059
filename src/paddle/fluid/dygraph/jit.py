"""Traces and translations of layers."""

from paddle import _src
from paddle._src.fluid.dygraph.jit.traced_layer import *
from paddle._src.fluid.dygraph.jit.translator import declarative, dygraph_to_static_func

__getattr__ = _src.module_getattr(__name__)
