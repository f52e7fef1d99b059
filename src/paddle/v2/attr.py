"""Settings of a parameter, and of a layer's output."""

from paddle import _src
from paddle._src.v2.attr import *

__getattr__ = _src.module_getattr(__name__)
