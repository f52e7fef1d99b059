"""The base class of layers."""

from paddle import _src
from paddle._src.fluid.dygraph.layers import HookRemoveHelper, Layer

__getattr__ = _src.module_getattr(__name__)
