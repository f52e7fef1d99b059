"""How a layer's parameter is named, initialised and trained."""

from paddle import _src
from paddle._src.fluid.framework.param_attr import *

__getattr__ = _src.module_getattr(__name__)
