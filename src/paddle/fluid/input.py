"""The input layers that stand in `fluid` itself. They differ from those in `fluid.layers`."""

from paddle import _src
from paddle._src.fluid.layers.input import *

__getattr__ = _src.module_getattr(__name__)
