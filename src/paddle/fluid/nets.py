"""Groups of layers that often go together."""

from paddle import _src
from paddle._src.fluid.nets import *
from paddle._src.fluid.nets import __all__

__getattr__ = _src.module_getattr(__name__)
