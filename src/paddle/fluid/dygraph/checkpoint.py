"""The states of layers and optimizers, as files."""

from paddle import _src
from paddle._src.fluid.dygraph.checkpoint import *

__getattr__ = _src.module_getattr(__name__)
