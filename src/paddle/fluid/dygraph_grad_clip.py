"""The clips of 1.5 to 1.7, which scripts gave to `minimize`."""

from paddle import _src
from paddle._src.fluid.optimizer.grad_clip_2019 import *

__getattr__ = _src.module_getattr(__name__)
