"""The home of `fluid.inferencer` from September 2018."""

from paddle import _src
from paddle._src.fluid.legacy.inferencer import *

__getattr__ = _src.module_getattr(__name__)
