"""The name of the original's C++ extension, which some projects import in place of `core`."""

from paddle import _src
from paddle.fluid.core import *

__getattr__ = _src.module_getattr(__name__)
