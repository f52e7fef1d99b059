"""The optimizers, each under a long name and a short one."""

from paddle import _src
from paddle._src.fluid.optimizer import *

__getattr__ = _src.module_getattr(__name__)
