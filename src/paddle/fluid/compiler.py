"""A program with the places that it runs on."""

from paddle import _src
from paddle._src.fluid.execution.compiler import *
from paddle._src.fluid.execution.compiler import __all__

__getattr__ = _src.module_getattr(__name__)
