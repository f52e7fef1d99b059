"""The first values of parameters. Each initializer puts one operator in the startup program."""

from paddle import _src
from paddle._src.fluid.framework.initializer import *

__getattr__ = _src.module_getattr(__name__)
