"""Readers of arrays and files, from `paddle.v2`."""

from paddle import _src
from paddle._src.reader.creator import *
from paddle._src.reader.creator import __all__

__getattr__ = _src.module_getattr(__name__)
