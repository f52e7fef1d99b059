"""Common arrangements of layers. Their layers are named after the network's `name`."""

from paddle import _src
from paddle._src.v2.networks import *

__getattr__ = _src.module_getattr(__name__)
