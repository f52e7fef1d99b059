"""The part of the graph that some outputs need."""

from paddle import _src
from paddle._src.v2.topology import *

__getattr__ = _src.module_getattr(__name__)
