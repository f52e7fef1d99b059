"""An estimate of a program's memory, from its declared shapes."""

from paddle import _src
from paddle._src.fluid.contrib.memory_usage import *

__getattr__ = _src.module_getattr(__name__)
