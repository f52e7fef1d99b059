"""The counterpart of `Trainer`, which runs a network with the parameters that it saved."""

from paddle import _src
from paddle._src.fluid.legacy.inferencer import *
from paddle._src.fluid.legacy.inferencer import __all__

__getattr__ = _src.module_getattr(__name__)
