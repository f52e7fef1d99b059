"""What a layer applies to its result."""

from paddle import _src
from paddle._src.v2.activation import *

__getattr__ = _src.module_getattr(__name__)
