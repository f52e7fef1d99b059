"""The named ways to train with parameter servers. All of them run synchronously."""

from paddle import _src
from paddle._src.fluid.fleet.strategies import *

__getattr__ = _src.module_getattr(__name__)
