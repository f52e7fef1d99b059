"""Functions that take readers and return a reader."""

from paddle import _src
from paddle._src.reader.decorator import *
from paddle._src.reader.decorator import __all__

__getattr__ = _src.module_getattr(__name__)
