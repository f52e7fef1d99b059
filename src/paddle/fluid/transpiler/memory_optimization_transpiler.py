"""Two calls that older scripts make to save memory. As in 1.8.5, they change nothing."""

from paddle import _src
from paddle._src.fluid.transpiler.memory_optimization_transpiler import *

__getattr__ = _src.module_getattr(__name__)
