"""The older way to run a program on several places."""

from paddle import _src
from paddle._src.fluid.execution.parallel_executor import *
from paddle._src.fluid.execution.parallel_executor import __all__

__getattr__ = _src.module_getattr(__name__)
