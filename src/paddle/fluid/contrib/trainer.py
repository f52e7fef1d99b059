"""The home of `fluid.trainer` from September 2018."""

from paddle import _src
from paddle._src.fluid.legacy.trainer import *

__getattr__ = _src.module_getattr(__name__)
