"""Ways to reduce a sequence, or a window of an image."""

from paddle import _src
from paddle._src.v2.pooling import *

__getattr__ = _src.module_getattr(__name__)
