"""Each operator as a function of dygraph mode."""

from paddle import _src
from paddle._src.fluid.dygraph.ops import OP_FUNCTIONS as _OP_FUNCTIONS

__getattr__ = _src.module_getattr(__name__, _OP_FUNCTIONS)
