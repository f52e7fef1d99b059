"""The graph that layer calls build. A node is a size, parameters and a way to become operators."""

from paddle import _src
from paddle._src.v2.config_base import *

__getattr__ = _src.module_getattr(__name__)
