"""Helpers that let Fluid programs run on both Python 2 and 3."""

from paddle import _src
from paddle._src.compat import *
from paddle._src.compat import __all__

__getattr__ = _src.module_getattr(__name__)
