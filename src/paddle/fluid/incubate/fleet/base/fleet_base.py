"""What a script can ask of any fleet, and the optimizer that ties its program to one."""

from paddle import _src
from paddle._src.fluid.fleet.base import *
from paddle._src.fluid.fleet.base import __all__

__getattr__ = _src.module_getattr(__name__)
