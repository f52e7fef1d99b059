"""Tell a process what it is in its job."""

from paddle import _src
from paddle._src.fluid.fleet.role_maker import *
from paddle._src.fluid.fleet.role_maker import __all__

__getattr__ = _src.module_getattr(__name__)
