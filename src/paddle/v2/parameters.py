"""The values of a network's parameters, and their tar files."""

from paddle import _src
from paddle._src.v2.parameters import *
from paddle._src.v2.parameters import __all__

__getattr__ = _src.module_getattr(__name__)
