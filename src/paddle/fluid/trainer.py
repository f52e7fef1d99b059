"""The training loop of 2018's high-level API."""

from paddle import _src
from paddle._src.fluid.legacy.trainer import *
from paddle._src.fluid.legacy.trainer import __all__

__getattr__ = _src.module_getattr(__name__)
