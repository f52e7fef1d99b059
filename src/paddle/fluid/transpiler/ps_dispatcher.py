"""Ways to assign variables to servers. Scripts name them, though every trainer holds them all."""

from paddle import _src
from paddle._src.fluid.transpiler.ps_dispatcher import *

__getattr__ = _src.module_getattr(__name__)
