"""The list of places that 2018's data-parallel blocks were given."""

from paddle import _src
from paddle._src.fluid.legacy.device import *

__getattr__ = _src.module_getattr(__name__)
