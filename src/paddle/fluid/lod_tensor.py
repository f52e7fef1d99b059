"""Makes LoDTensors to feed."""

from paddle import _src
from paddle._src.fluid.data.lod_tensor import *

__getattr__ = _src.module_getattr(__name__)
