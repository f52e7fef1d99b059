"""Training one `Layer` in several processes."""

from paddle import _src
from paddle._src.fluid.dygraph.parallel import *
from paddle._src.fluid.dygraph.parallel import Env, ParallelStrategy

__getattr__ = _src.module_getattr(__name__)
