"""What layers, ours and users' own, build with: names, parameters and operators."""

from paddle import _src
from paddle._src.fluid.framework.layer_helper import *

__getattr__ = _src.module_getattr(__name__)
