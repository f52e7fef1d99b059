"""The layers. Each call adds a node to the graph, and returns it for other layers to take."""

from paddle import _src
from paddle._src.v2.layer import *

__getattr__ = _src.module_getattr(__name__)
