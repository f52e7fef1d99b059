"""The training loop."""

from paddle import _src
from paddle._src.v2.trainer import *
from paddle._src.v2.trainer import __all__

__getattr__ = _src.module_getattr(__name__)
